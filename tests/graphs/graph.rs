//! A workflow and an input to it, and how they are written for the node.

/// The most stages in a graph. Stage `n` is called `sn`.
pub const STAGES: usize = 12;
/// The attribute to which stages add their letters. The reply shows it as a header.
pub const TRAIL: &str = "response.header.trail";
/// The only body that is not UTF-8.
pub const BINARY: &[u8] = b"\xff\x00\xfe\x80";

pub struct Graph {
    pub stages: Vec<Stage>,
    pub max_steps: usize,
}

#[derive(Default)]
pub struct Stage {
    pub wasm: bool,
    pub each: bool,
    pub attempts: Option<usize>,
    pub catch: Option<usize>,
    pub next: Vec<(Option<When>, To)>,
}

pub enum When {
    NumberBelow(usize),
    SizeBelow(usize),
    MarkIs(usize),
    TrailBelow(usize),
    Caught,
}

pub enum To {
    Stage(usize),
    End,
    Drop,
    Fork { all: Vec<usize>, join: Option<usize> },
}

pub struct Input {
    pub body: Vec<u8>,
    /// One for each stage.
    pub scripts: Vec<Script>,
}

/// What `graph.c` does as one stage in one run.
pub struct Script {
    pub action: Action,
    pub sets_attributes: bool,
    pub fault: Fault,
    /// How many calls with one digest have the fault; 0 for all.
    pub times: usize,
    /// Only digests that this divides have it, so that elements differ in their fate.
    pub one_in: u32,
}

#[derive(Clone, Copy, PartialEq)]
#[repr(u8)]
pub enum Action {
    Forward = b'f',
    Edit = b'e',
    Parts = b'p',
    Object = b'o',
    Large = b'l',
    Array = b'a',
    Text = b't',
    Binary = b'b',
    Nothing = b'n',
}

#[derive(Clone, Copy, PartialEq)]
#[repr(u8)]
pub enum Fault {
    None = b'-',
    Error = b'e',
    Crash = b'c',
}

/// Where the stages run.
#[derive(Clone, Copy, PartialEq)]
pub enum Layout {
    Together,
    Isolated,
    /// Over the nodes `n0` to `n2`, some beside their neighbours and some not.
    Spread,
}

impl Graph {
    pub fn file(&self, layout: Layout) -> String {
        let mut file = format!("name = 'w'\nmax_steps = {}\n", self.max_steps);
        for (n, stage) in self.stages.iter().enumerate() {
            let module = match stage.wasm {
                true => format!("wasm = 'graph.wasm'\nenv = {{ STAGE = '{n}' }}"),
                false => format!("dlf = 's{n}.so'"),
            };
            let keys = [
                Some(module),
                (layout == Layout::Isolated).then(|| "isolate = true".into()),
                (layout == Layout::Spread)
                    .then(|| format!("on.node = 'n{}'", (n * 2 / 3 + self.stages.len()) % 3)),
                stage.each.then(|| "each = true".into()),
                stage.attempts.map(|n| format!("retry = {{ attempts = {n}, backoff = '1ms' }}")),
                stage.catch.map(|n| format!("catch = 's{n}'")),
                stage.next_value().map(|next| format!("next = {next}")),
            ];
            file += &format!("\n[[stage]]\nname = 's{n}'\n");
            file.extend(keys.into_iter().flatten().map(|key| key + "\n"));
        }
        file
    }
}

impl Stage {
    fn next_value(&self) -> Option<String> {
        let rule = |(when, to): &(Option<When>, To)| {
            let when = when.as_ref().map(|when| format!("when = {:?}, ", when.expression()));
            format!("    {{ {}{} }},\n", when.unwrap_or_default(), to.keys())
        };
        Some(match &self.next[..] {
            [] => return None,
            [(None, fork @ To::Fork { .. })] => format!("{{ {} }}", fork.keys()),
            [(None, to)] => to.keys().replace("to = ", ""),
            rules => format!("[\n{}]", rules.iter().map(rule).collect::<String>()),
        })
    }
}

impl When {
    fn expression(&self) -> String {
        match self {
            Self::NumberBelow(n) => format!("output.n < {n}"),
            Self::SizeBelow(n) => format!("size(output) < {n}"),
            Self::MarkIs(n) => format!("attributes.mark == '{n}'"),
            Self::TrailBelow(n) => format!("size(attributes['{TRAIL}']) < {n}"),
            Self::Caught => "'error.kind' in attributes".into(),
        }
    }
}

impl To {
    fn keys(&self) -> String {
        match self {
            Self::Stage(n) => format!("to = 's{n}'"),
            Self::End => "to = 'end'".into(),
            Self::Drop => "to = 'drop'".into(),
            Self::Fork { all, join } => {
                let all: Vec<_> = all.iter().map(|n| format!("s{n}")).collect();
                let join = join.map(|n| format!(", join = 's{n}'")).unwrap_or_default();
                format!("all = {all:?}{join}")
            }
        }
    }
}

impl Input {
    pub fn query(&self) -> String {
        let script = |script: &Script| {
            let [action, fault] = [script.action as u8, script.fault as u8].map(char::from);
            let sets = if script.sets_attributes { 'y' } else { 'n' };
            format!("{action}{sets}{fault}{}{}", script.times, script.one_in)
        };
        self.scripts.iter().map(script).collect()
    }
}
