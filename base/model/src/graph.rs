//! Turns the `next` and `catch` of a workflow's stages into a graph, or says what is wrong with it.

use std::collections::HashMap;
use std::ops::Range;

use crate::condition::Compiler;
use crate::file::{NextValue, RuleTable};
use crate::mistake::Mistake;
use crate::plan::{Next, Rule, Segment, Stage, StageId};
use crate::segments::cut;
use crate::spanned::Spanned;

const MAX_BRANCHES: usize = 64;
const MAX_RULES: usize = 1000;

/// What one stage's table says of where events go.
pub(crate) struct Exits {
    /// Where the stage's name is.
    pub name: Range<usize>,
    pub next: Option<Spanned<NextValue>>,
    pub catch: Option<Spanned<String>>,
}

impl Exits {
    pub fn is_empty(&self) -> bool {
        self.next.is_none() && self.catch.is_none()
    }
}

/// Gives each stage its exits and its segment.
pub(crate) fn wire(
    stages: &mut [Stage],
    exits: Vec<Exits>,
    is_chain: bool,
) -> Result<Vec<Segment>, Mistake> {
    let ids = stages.iter().enumerate().map(|(id, stage)| (stage.name.clone(), id)).collect();
    let mut graph = Graph { ids, compiler: None, rules: 0 };
    let (names, count): (Vec<_>, _) = (exits.iter().map(|e| e.name.clone()).collect(), exits.len());
    for (id, (stage, exits)) in stages.iter_mut().zip(exits).enumerate() {
        if !is_chain && matches!(&*stage.name, "end" | "drop") {
            let cause = format!("`{}` has a meaning of its own in `next`", stage.name);
            return Err(Mistake::new(exits.name, cause, "give the stage another name"));
        }
        let implied = if is_chain && id + 1 < count { Next::Stage(id + 1) } else { Next::End };
        stage.next = match exits.next {
            Some(next) => graph.rules(next)?,
            None => vec![Rule { when: None, to: implied }],
        };
        stage.catch = exits.catch.as_ref().map(|name| graph.stage(name)).transpose()?;
        if let Some(catch) = exits.catch.filter(|_| stage.catch == Some(id)) {
            return Err(Mistake::new(catch.span(), "a stage cannot catch itself", "use `retry`"));
        }
    }
    match cut(stages) {
        (segments, None) => Ok(segments),
        (_, Some(id)) => Err(Mistake::new(
            names[id].clone(),
            format!("nothing leads to stage `{}`", stages[id].name),
            "name it in the `next` of another; once a file has a `next` or a `catch`, no order is implied",
        )),
    }
}

struct Graph {
    ids: HashMap<String, StageId>,
    /// Made for the first condition.
    compiler: Option<Compiler>,
    rules: usize,
}

impl Graph {
    fn rules(&mut self, next: Spanned<NextValue>) -> Result<Vec<Rule>, Mistake> {
        let span = next.span();
        let tables = match next.into_inner() {
            NextValue::Name(name) => {
                return Ok(vec![Rule { when: None, to: self.target(&Spanned::new(span, name))? }]);
            }
            NextValue::Rule(table) => vec![Spanned::new(span, table)],
            NextValue::Rules(tables) if tables.is_empty() => {
                return Err(Mistake::new(span, "`next` has no rule", "remove it to end the run"));
            }
            NextValue::Rules(tables) => tables,
        };
        let mut rules: Vec<Rule> = Vec::new();
        for table in tables {
            if rules.last().is_some_and(|rule| rule.when.is_none()) {
                let help = "the rule before it has no `when`; for both at once, use `all`";
                return Err(Mistake::new(table.span(), "this rule is never tried", help));
            }
            rules.push(self.rule(table.span(), table.into_inner())?);
        }
        Ok(rules)
    }

    fn rule(&mut self, span: Range<usize>, table: RuleTable) -> Result<Rule, Mistake> {
        let to = match (table.to, table.all, table.join) {
            (Some(to), None, None) => self.target(&to)?,
            (None, Some(all), join) => self.fork(all, join)?,
            _ => {
                let help = "give it either `to`, or `all` and its `join`";
                return Err(Mistake::new(span, "a rule must lead to one place", help));
            }
        };
        if let Some(when) = &table.when {
            self.rules += 1;
            if self.rules > MAX_RULES {
                let cause = format!("the workflow has more than {MAX_RULES} conditions");
                return Err(Mistake::new(
                    span,
                    cause,
                    "choose in a function, and set an attribute",
                ));
            }
            let compiled = self.compiler.get_or_insert_with(Compiler::new).compile(when.get_ref());
            compiled.map_err(|mistake| Mistake { span: when.span(), ..mistake })?;
        }
        Ok(Rule { when: table.when.map(Spanned::into_inner), to })
    }

    fn fork(
        &self,
        names: Spanned<Vec<Spanned<String>>>,
        join: Option<Spanned<String>>,
    ) -> Result<Next, Mistake> {
        if !(1..=MAX_BRANCHES).contains(&names.get_ref().len()) {
            let help = format!("name from 1 to {MAX_BRANCHES} stages");
            return Err(Mistake::new(names.span(), "`all` is out of range", help));
        }
        let join = join.filter(|join| join.get_ref() != "end");
        let (mut all, join) = (Vec::new(), join.map(|join| self.stage(&join)).transpose()?);
        for name in names.get_ref() {
            let head = self.stage(name)?;
            if all.contains(&head) || join == Some(head) {
                let cause = format!("`{}` is named twice", name.get_ref());
                return Err(Mistake::new(name.span(), cause, "a stage is one branch, or the join"));
            }
            all.push(head);
        }
        Ok(Next::Fork { all, join })
    }

    fn target(&self, name: &Spanned<String>) -> Result<Next, Mistake> {
        match &**name.get_ref() {
            "end" => Ok(Next::End),
            "drop" => Ok(Next::Drop),
            _ => self.find(name, &["end", "drop"]).map(Next::Stage),
        }
    }

    fn stage(&self, name: &Spanned<String>) -> Result<StageId, Mistake> {
        self.find(name, &[])
    }

    fn find(&self, name: &Spanned<String>, also: &[&str]) -> Result<StageId, Mistake> {
        self.ids.get(name.get_ref()).copied().ok_or_else(|| {
            let mut known: Vec<&str> = self.ids.keys().map(String::as_str).collect();
            known.sort_by_key(|&name| self.ids[name]);
            known.extend(also);
            let cause = format!("no stage is named `{}`", name.get_ref());
            Mistake::new(name.span(), cause, Mistake::suggest(name.get_ref(), &known))
        })
    }
}
