//! The workflow file as it is written, before any check that looks at two values at once.

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::{self, Deserializer, value};

use crate::connector_tables::{SinkTable, TriggerTable};
use crate::lanes::Wish;
use crate::plan::{Library, Packages, Requirement};
use crate::queue::{Delivery, Full, Order};
use crate::spanned::Spanned;
use crate::units::{Flow, Rate, Size, Time};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "A Tactus workflow")]
pub(crate) struct WorkflowFile {
    /// The name in `/invoke/NAME`.
    pub name: Spanned<String>,
    /// The class: `best-effort`, `strict`, or one from the node file.
    pub qos: Option<Spanned<String>>,
    /// A run that takes longer goes on, and is counted as a miss.
    pub deadline: Option<Spanned<Time>>,
    /// A run that takes longer is stopped.
    pub timeout: Option<Spanned<Time>>,
    /// The largest input or output.
    pub max_body: Option<Spanned<Size>>,
    /// The most runs at work at once.
    pub concurrency: Option<Spanned<i64>>,
    /// The workers that each pool keeps ready.
    pub warm: Option<Spanned<i64>>,
    /// How long the other workers wait for an event before they stop.
    pub idle: Option<Spanned<Time>>,
    /// The most runs to accept.
    pub rate: Option<Rate>,
    /// How events wait.
    #[serde(default)]
    pub queue: QueueTable,
    /// What a deploy is refused without.
    #[serde(default)]
    pub require: Vec<Requirement>,
    /// One worker, across versions too.
    pub singleton: Option<Spanned<bool>>,
    /// The most stages that an event may go through.
    pub max_steps: Option<Spanned<i64>>,
    /// An event that has not begun at this age is discarded.
    pub max_age: Option<Spanned<Time>>,
    /// The secret that callers must show.
    pub auth: Option<AuthTable>,
    /// A backend of the node file, through which events reach each stage.
    pub via: Option<Spanned<String>>,
    /// What it asks of the channels between nodes.
    pub channel: Option<Spanned<Wish>>,
    /// How often a stored event may run.
    #[serde(default)]
    pub delivery: Delivery,
    /// How long results and dead letters are kept.
    #[serde(default)]
    pub keep: KeepTable,
    /// The first starts the run.
    #[serde(default, deserialize_with = "stages")]
    pub stage: Vec<Spanned<StageTable>>,
    /// Where events come from, beside HTTP.
    #[serde(default, deserialize_with = "tables")]
    pub trigger: Vec<TriggerTable>,
    /// Where outputs go, beside to their callers.
    #[serde(default, deserialize_with = "tables")]
    pub sink: Vec<SinkTable>,
}

#[derive(Deserialize, Default, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table such as { depth = 100 }")]
pub(crate) struct QueueTable {
    pub depth: Option<Spanned<i64>>,
    pub bytes: Option<Spanned<Size>>,
    pub order: Option<Order>,
    #[serde(default)]
    pub full: Full,
}

#[derive(Deserialize, Default, JsonSchema)]
#[serde(deny_unknown_fields, expecting = r#"a table such as { succeeded = "1h", failed = "30d" }"#)]
pub(crate) struct KeepTable {
    pub succeeded: Option<Spanned<Time>>,
    pub failed: Option<Spanned<Time>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = r#"a table such as { secret = "NAME" }"#)]
pub(crate) struct AuthTable {
    pub secret: Spanned<String>,
}

/// Asks the type itself, so that there is no list to keep in step with it.
pub(crate) fn is_workflow_key(word: &str) -> bool {
    let only_that = value::MapDeserializer::<_, value::Error>::new([(word, ())].into_iter());
    WorkflowFile::deserialize(only_that).is_err_and(|why| !why.to_string().starts_with("unknown"))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a [[stage]] table")]
pub(crate) struct StageTable {
    /// Unique in the workflow.
    pub name: Spanned<String>,
    /// A shared library, or one for each architecture.
    pub dlf: Option<Spanned<Library>>,
    /// A WASM handler or a WASI command.
    pub wasm: Option<Spanned<String>>,
    /// A program and its arguments, started for each event.
    pub spawn: Option<Spanned<Words>>,
    /// A function in a warm interpreter, as `module:function`.
    pub python: Option<Spanned<String>>,
    /// A program that speaks the AWS Lambda Runtime API, and its arguments.
    pub lambda: Option<Spanned<Words>>,
    /// Python packages to install on each node: a file, or a list.
    pub requirements: Option<Spanned<Packages>>,
    /// The running container in which to spawn the program.
    pub container: Option<Spanned<String>>,
    /// More files and folders to upload.
    pub files: Option<Spanned<Words>>,
    /// Environment variables.
    #[serde(default)]
    pub env: BTreeMap<Spanned<String>, Spanned<String>>,
    /// A shell command that `deploy` runs before it uploads.
    pub build: Option<String>,
    /// A lower class than the workflow's.
    pub qos: Option<Spanned<String>>,
    /// The longest that one call may take.
    pub timeout: Option<Spanned<Time>>,
    /// Whether it has processes of its own.
    #[serde(default)]
    pub isolate: bool,
    /// Whether it is called for each element of a JSON array.
    #[serde(default)]
    pub each: bool,
    /// How it is tried again when it fails.
    pub retry: Option<RetryTable>,
    /// The stage that takes its input when it has failed for good.
    pub catch: Option<Spanned<String>>,
    /// Where its output goes.
    pub next: Option<Spanned<NextValue>>,
    /// The most memory of each worker.
    pub memory: Option<Spanned<Size>>,
    /// The most processes and threads of each worker.
    pub processes: Option<Spanned<i64>>,
    /// The most log in a second.
    pub log_rate: Option<Spanned<Flow>>,
    /// Whether it may use the network.
    #[serde(default)]
    pub network: bool,
    /// The secrets that it gets as variables.
    pub secrets: Option<Spanned<Words>>,
    /// The labels of the nodes that may run it.
    #[serde(default)]
    pub on: BTreeMap<Spanned<String>, Spanned<String>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = r#"a table such as { attempts = 3, backoff = "10ms" }"#)]
pub(crate) struct RetryTable {
    pub attempts: Option<Spanned<i64>>,
    pub backoff: Option<Spanned<Time>>,
    pub max_backoff: Option<Spanned<Time>>,
}

#[derive(JsonSchema)]
#[schemars(untagged)]
pub(crate) enum NextValue {
    Name(String),
    Rule(RuleTable),
    Rules(Vec<Spanned<RuleTable>>),
}

#[derive(Deserialize, Default, JsonSchema)]
#[serde(deny_unknown_fields, expecting = r#"a rule such as { when = "…", to = "STAGE" }"#)]
pub(crate) struct RuleTable {
    pub when: Option<Spanned<String>>,
    pub to: Option<Spanned<String>>,
    pub all: Option<Spanned<Vec<Spanned<String>>>>,
    pub join: Option<Spanned<String>>,
}

/// By hand, as an untagged enum would lose the places and the complaints of what is inside.
impl<'de> Deserialize<'de> for NextValue {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        struct Visitor;

        impl<'de> de::Visitor<'de> for Visitor {
            type Value = NextValue;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a stage's name, a list of rules, or { all = […], join = \"STAGE\" }")
            }

            fn visit_str<E>(self, name: &str) -> Result<NextValue, E> {
                Ok(NextValue::Name(name.into()))
            }

            fn visit_map<A: de::MapAccess<'de>>(self, keys: A) -> Result<NextValue, A::Error> {
                RuleTable::deserialize(value::MapAccessDeserializer::new(keys)).map(NextValue::Rule)
            }

            fn visit_seq<A: de::SeqAccess<'de>>(self, rules: A) -> Result<NextValue, A::Error> {
                Vec::deserialize(value::SeqAccessDeserializer::new(rules)).map(NextValue::Rules)
            }
        }

        from.deserialize_any(Visitor)
    }
}

/// A list of strings, with a better complaint than serde's about a lone string.
#[derive(JsonSchema)]
#[schemars(transparent)]
pub(crate) struct Words(pub Vec<String>);

impl<'de> Deserialize<'de> for Words {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        list(from, r#"a list of strings, such as ["a", "b"]"#).map(Self)
    }
}

fn stages<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Spanned<StageTable>>, D::Error> {
    list(from, "a [[stage]] table, in double brackets, for each stage")
}

fn tables<'de, D: Deserializer<'de>, T: Deserialize<'de>>(from: D) -> Result<Vec<T>, D::Error> {
    list(from, "its name in double brackets, as [[trigger]] or [[sink]]")
}

fn list<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    from: D,
    expected: &'static str,
) -> Result<Vec<T>, D::Error> {
    struct Visitor<T>(&'static str, std::marker::PhantomData<T>);

    impl<'de, T: Deserialize<'de>> de::Visitor<'de> for Visitor<T> {
        type Value = Vec<T>;

        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str(self.0)
        }

        fn visit_seq<A: de::SeqAccess<'de>>(self, items: A) -> Result<Vec<T>, A::Error> {
            Vec::deserialize(value::SeqAccessDeserializer::new(items))
        }
    }

    from.deserialize_seq(Visitor(expected, std::marker::PhantomData))
}
