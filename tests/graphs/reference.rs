//! What `docs/routing.md` says that a run does, worked out one call at a time. It is written from
//! the manual and must stay so: copying the engine here would copy its mistakes.
//!
//! Beyond the manual, it takes it that the node adds no spaces to the JSON that it builds, that such
//! JSON is always `application/json`, and that the `catch` of a join can take the join's parts.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::graph::{Action, BINARY, Fault, Graph, Input, STAGES, TRAIL, To, When};

pub struct Expected {
    /// The run's last event, or every failure that may be the first.
    pub result: Result<Event, Vec<Failure>>,
    pub calls: Vec<Call>,
    pub features: BTreeSet<&'static str>,
}

#[derive(Clone, Default)]
pub struct Event {
    /// None once it is dropped.
    pub body: Option<Vec<u8>>,
    pub attributes: Attributes,
    /// Those of the attributes that were set since this branch began.
    set: Attributes,
    parts: BTreeMap<usize, Vec<u8>>,
    steps: usize,
}

type Attributes = BTreeMap<&'static str, String>;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Failure {
    Stage(usize, Cause),
    MaxSteps,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Cause {
    Error,
    Crash,
    NoRule,
    BadRule,
    NoArray,
}

pub struct Call {
    /// As `graph.c` logs it.
    pub line: String,
    /// Whether a sibling's failure may have come before it.
    pub cancellable: bool,
    strand: usize,
}

/// None if the result depends on a race, or on something that the manual leaves open.
pub fn interpret(graph: &Graph, input: &Input) -> Option<Expected> {
    let (calls, features) = Default::default();
    let mut run = Run { graph, input, calls, features, strands: 0, undecided: false };
    let event = Event { body: Some(input.body.clone()), ..Event::default() };
    let result = run.walk(0, event, Strand::default());
    (!run.undecided).then_some(Expected { result, calls: run.calls, features: run.features })
}

struct Run<'a> {
    graph: &'a Graph,
    input: &'a Input,
    calls: Vec<Call>,
    features: BTreeSet<&'static str>,
    strands: usize,
    undecided: bool,
}

/// The run itself, a branch or an element.
#[derive(Clone, Copy, Default)]
struct Strand {
    id: usize,
    depth: usize,
    join: Option<usize>,
}

impl<'a> Run<'a> {
    fn note(&mut self, feature: &'static str, happened: bool) {
        self.features.extend(happened.then_some(feature));
    }

    fn walk(
        &mut self,
        mut n: usize,
        mut event: Event,
        strand: Strand,
    ) -> Result<Event, Vec<Failure>> {
        let mut visited = BTreeSet::new();
        loop {
            event.steps += 1;
            if event.steps > self.graph.max_steps {
                return Err(vec![Failure::MaxSteps]);
            }
            self.note("loop", !visited.insert(n));
            self.note("exactly max_steps", event.steps == self.graph.max_steps);
            n = match self.stage(n, &event, strand) {
                Ok((output, To::End)) => return Ok(output),
                Ok((output, To::Drop)) => {
                    self.note("drop in a branch", strand.depth > 0);
                    return Ok(Event { body: None, ..output });
                }
                Ok((output, &To::Stage(next))) => {
                    self.note("branch names its join", strand.join == Some(next));
                    event = output;
                    next
                }
                Ok((output, To::Fork { all, join })) => {
                    event = self.fork(all, *join, output, strand)?;
                    self.note("fork without a join", join.is_none());
                    let Some(join) = *join else { return Ok(event) };
                    join
                }
                Err((cause, attempts)) => {
                    let catch = self.graph.stages[n].catch.ok_or(vec![Failure::Stage(n, cause)])?;
                    self.note("caught error", cause == Cause::Error);
                    self.note("caught crash", cause == Cause::Crash);
                    self.note("caught rule", matches!(cause, Cause::NoRule | Cause::BadRule));
                    self.note("catch names the join", strand.join == Some(catch));
                    event.set("error.stage", format!("s{n}"));
                    event.set("error.kind", "failed".into());
                    event.set("error.attempts", attempts.to_string());
                    catch
                }
            };
            if strand.join == Some(n) {
                return Ok(event);
            }
        }
    }

    fn fork(
        &mut self,
        all: &[usize],
        join: Option<usize>,
        event: Event,
        outer: Strand,
    ) -> Result<Event, Vec<Failure>> {
        self.note("nested fork", outer.depth > 0);
        let (mut joined, mut members, mut failures) = (event.clone(), Vec::new(), Vec::new());
        let first_call = self.calls.len();
        for &first in all {
            self.strands += 1;
            let strand = Strand { id: self.strands, depth: outer.depth + 1, join };
            match self.walk(first, event.child(), strand) {
                Ok(end) => {
                    members.push(format!("\"s{first}\":{}", as_json(&end)));
                    joined.absorb(&end);
                    joined.parts.extend(end.body.map(|body| (first, body)));
                }
                Err(more) => failures.extend(more),
            }
        }
        if !failures.is_empty() {
            self.cancel_from(first_call);
            return Err(failures);
        }
        let action = join.map(|join| self.input.scripts[join].action);
        self.note("join takes parts", action == Some(Action::Parts));
        self.note("join forwards", action == Some(Action::Forward));
        self.note("join edits", action == Some(Action::Edit));
        self.note("join reads", action == Some(Action::Object));
        joined.body = Some(format!("{{{}}}", members.join(",")).into());
        // A loop around a fork multiplies the body, and `max_body` is not modelled.
        self.undecided |= joined.bytes().len() > 1 << 20;
        joined.set("content-type", "application/json".into());
        Ok(joined)
    }

    fn cancel_from(&mut self, first_call: usize) {
        self.calls[first_call..].iter_mut().for_each(|call| call.cancellable = true);
    }

    /// The output and where it goes, or else why not and after how many attempts.
    fn stage(
        &mut self,
        n: usize,
        event: &Event,
        strand: Strand,
    ) -> Result<(Event, &'a To), (Cause, usize)> {
        if self.graph.stages[n].each {
            let output = self.each(n, event);
            return output.and_then(|output| self.route(n, output).map_err(|why| (why, 1)));
        }
        self.retry(n, |run| {
            let output = run.call(n, event, strand.id)?;
            run.route(n, output)
        })
    }

    fn retry<T>(
        &mut self,
        n: usize,
        mut attempt: impl FnMut(&mut Self) -> Result<T, Cause>,
    ) -> Result<T, (Cause, usize)> {
        let (mut result, mut made) = (attempt(self), 1);
        while let Err(cause) = result
            && made < self.graph.stages[n].attempts.unwrap_or(1)
        {
            (result, made) = (attempt(self), made + 1);
            self.note("retry mends an error", result.is_ok() && cause == Cause::Error);
            self.note("retry mends a crash", result.is_ok() && cause == Cause::Crash);
        }
        result.map_err(|cause| (cause, made))
    }

    fn each(&mut self, n: usize, event: &Event) -> Result<Event, (Cause, usize)> {
        let elements: Vec<&RawValue> =
            serde_json::from_slice(event.bytes()).map_err(|_| (Cause::NoArray, 1))?;
        let (mut whole, mut outputs, mut failure) = (event.clone(), Vec::new(), None);
        let first_call = self.calls.len();
        for element in &elements {
            self.strands += 1;
            let strand = self.strands;
            let element = Event { body: Some(element.get().into()), ..event.child() };
            match self.retry(n, |run| run.call(n, &element, strand)) {
                Ok(output) => {
                    outputs.push(as_json(&output));
                    whole.absorb(&output);
                }
                Err(why) => failure = Some(why),
            }
        }
        self.note("each of none", elements.is_empty());
        self.note("each of several", outputs.len() > 1);
        self.note("element retried", self.calls.len() - first_call > elements.len());
        self.note("element fails", failure.is_some());
        whole.body = Some(format!("[{}]", outputs.join(",")).into());
        whole.set("content-type", "application/json".into());
        failure.inspect(|_| self.cancel_from(first_call)).map_or(Ok(whole), Err)
    }

    fn route(&mut self, n: usize, output: Event) -> Result<(Event, &'a To), Cause> {
        let rules = &self.graph.stages[n].next;
        for (place, (when, to)) in rules.iter().enumerate() {
            if when
                .as_ref()
                .map_or(Some(true), |when| holds(when, &output))
                .ok_or(Cause::BadRule)?
            {
                self.note("rule on output", matches!(when, Some(When::NumberBelow(_))));
                self.note("rule on an attribute", matches!(when, Some(When::MarkIs(_))));
                self.note("later rule", place > 0);
                self.note("end", matches!(to, To::End));
                return Ok((output, to));
            }
        }
        if rules.is_empty() { Ok((output, &To::End)) } else { Err(Cause::NoRule) }
    }

    /// What `graph.c` does.
    fn call(&mut self, n: usize, event: &Event, strand: usize) -> Result<Event, Cause> {
        let script = &self.input.scripts[n];
        let hash = digest(n, script.action, event);
        let line = format!("s{n}:{hash}");
        let before: Vec<_> = self.calls.iter().filter(|call| call.line == line).collect();
        let faulty = script.fault != Fault::None && hash.is_multiple_of(script.one_in);
        let fails = faulty && (script.times == 0 || before.len() < script.times);
        // Strands that share a count of attempts race for it.
        self.undecided |=
            faulty && script.times > 0 && before.iter().any(|call| call.strand != strand);
        self.calls.push(Call { line, cancellable: false, strand });
        if fails {
            return Err(if script.fault == Fault::Crash { Cause::Crash } else { Cause::Error });
        }

        let body = Some(act(script.action, event.bytes(), hash));
        let mut output = Event { body, parts: BTreeMap::new(), ..event.clone() };
        if script.sets_attributes {
            let trail = event.attributes.get(TRAIL).map_or("", String::as_str);
            output.set(TRAIL, format!("{trail}{}", char::from(b'a' + n as u8)));
            output.set("mark", (hash % 3).to_string());
        }
        Ok(output)
    }
}

impl Event {
    fn bytes(&self) -> &[u8] {
        self.body.as_deref().unwrap_or_default()
    }

    fn set(&mut self, key: &'static str, value: String) {
        self.set.insert(key, value.clone());
        self.attributes.insert(key, value);
    }

    fn child(&self) -> Self {
        Self { set: Attributes::new(), ..self.clone() }
    }

    fn absorb(&mut self, child: &Self) {
        child.set.iter().for_each(|(key, value)| self.set(key, value.clone()));
        self.steps = self.steps.max(child.steps);
    }
}

/// None if the rule cannot be tried.
fn holds(when: &When, event: &Event) -> Option<bool> {
    let output = || serde_json::from_slice::<Value>(event.bytes()).ok();
    Some(match *when {
        When::NumberBelow(limit) => output()?.get("n")?.as_u64()? < limit as u64,
        When::SizeBelow(limit) => match output()? {
            Value::Array(elements) => elements.len() < limit,
            Value::Object(members) => members.len() < limit,
            Value::String(text) => text.len() < limit,
            _ => return None,
        },
        When::MarkIs(mark) => *event.attributes.get("mark")? == mark.to_string(),
        When::TrailBelow(limit) => event.attributes.get(TRAIL)?.len() < limit,
        When::Caught => event.attributes.contains_key("error.kind"),
    })
}

/// How the output of a branch or of an element is written.
fn as_json(event: &Event) -> String {
    match str::from_utf8(event.bytes()) {
        Ok("") => "null".into(),
        Ok(text) if serde_json::from_str::<Value>(text).is_ok() => text.into(),
        Ok(text) => json!(text).to_string(),
        // It can only be `BINARY`, which has no digit for an edit to change.
        Err(_) => json!({ "base64": "/wD+gA==" }).to_string(),
    }
}

fn digest(n: usize, action: Action, event: &Event) -> u32 {
    let keys = [TRAIL, "mark", "error.stage", "error.kind", "error.attempts"];
    let mut seen = keys.map(|key| event.attributes.get(key).map(String::as_bytes)).to_vec();
    match action {
        Action::Forward => {}
        Action::Parts => seen.extend((0..STAGES).map(|n| event.parts.get(&n).map(Vec::as_slice))),
        _ => seen.push(Some(event.bytes())),
    }
    let step = |hash: u32, with: u32| (hash ^ with).wrapping_mul(16_777_619);
    let mix = |hash, bytes: Option<&[u8]>| {
        let hash = bytes.into_iter().flatten().map(|&byte| byte.into()).fold(hash, step);
        step(hash, (hash >> 15) ^ u32::from(bytes.is_some()))
    };
    seen.into_iter().fold(n as u32, mix) >> 8
}

fn act(action: Action, input: &[u8], hash: u32) -> Vec<u8> {
    let turn =
        |&byte: &u8| if matches!(byte, b'1'..=b'9') { b'1' + (byte - b'0') % 9 } else { byte };
    let element = |i| format!("{{\"n\":{}}}", (hash + i) % 10);
    match action {
        Action::Forward => input.into(),
        Action::Edit => input.iter().map(turn).collect(),
        Action::Object | Action::Parts => {
            format!("{{\"n\": {},\"hash\":{hash}}}", hash % 10).into()
        }
        Action::Large => {
            format!("{{\"n\":{}{}}}", " ".repeat(hash as usize % 100_000), hash % 10).into()
        }
        Action::Array => {
            format!("[{}]", Vec::from_iter((0..hash % 5).map(element)).join(", ")).into()
        }
        Action::Text => format!("say \"{hash}\"\n").into(),
        Action::Binary => BINARY.into(),
        Action::Nothing => Vec::new(),
    }
}
