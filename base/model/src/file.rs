//! The workflow file as it is written, before any check that looks at two values at once.

use std::collections::BTreeMap;
use std::fmt;

use serde::Deserialize;
use serde::de::{self, Deserializer, value};
use toml::Spanned;

use crate::lanes::Wish;
use crate::plan::{Library, Requirement};
use crate::queue::{Delivery, Full, Order};
use crate::units::{Flow, Rate, Size, Time};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct WorkflowFile {
    pub name: Spanned<String>,
    pub qos: Option<Spanned<String>>,
    pub deadline: Option<Spanned<Time>>,
    pub timeout: Option<Spanned<Time>>,
    pub max_body: Option<Spanned<Size>>,
    pub concurrency: Option<Spanned<i64>>,
    pub warm: Option<Spanned<i64>>,
    pub idle: Option<Spanned<Time>>,
    pub rate: Option<Rate>,
    #[serde(default)]
    pub queue: QueueTable,
    #[serde(default)]
    pub require: Vec<Requirement>,
    pub singleton: Option<Spanned<bool>>,
    pub max_steps: Option<Spanned<i64>>,
    pub max_age: Option<Spanned<Time>>,
    pub auth: Option<AuthTable>,
    pub via: Option<Spanned<String>>,
    pub channel: Option<Spanned<Wish>>,
    #[serde(default)]
    pub delivery: Delivery,
    #[serde(default)]
    pub keep: KeepTable,
    #[serde(default, deserialize_with = "stages")]
    pub stage: Vec<Spanned<StageTable>>,
}

#[derive(Deserialize, Default)]
#[serde(deny_unknown_fields, expecting = "a table such as { depth = 100 }")]
pub(crate) struct QueueTable {
    pub depth: Option<Spanned<i64>>,
    pub bytes: Option<Spanned<Size>>,
    pub order: Option<Order>,
    #[serde(default)]
    pub full: Full,
}

#[derive(Deserialize, Default)]
#[serde(deny_unknown_fields, expecting = r#"a table such as { succeeded = "1h", failed = "30d" }"#)]
pub(crate) struct KeepTable {
    pub succeeded: Option<Spanned<Time>>,
    pub failed: Option<Spanned<Time>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = r#"a table such as { secret = "NAME" }"#)]
pub(crate) struct AuthTable {
    pub secret: Spanned<String>,
}

/// Asks the type itself, so that there is no list to keep in step with it.
pub(crate) fn is_workflow_key(word: &str) -> bool {
    let only_that = value::MapDeserializer::<_, value::Error>::new([(word, ())].into_iter());
    WorkflowFile::deserialize(only_that).is_err_and(|why| !why.to_string().starts_with("unknown"))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [[stage]] table")]
pub(crate) struct StageTable {
    pub name: Spanned<String>,
    pub dlf: Option<Spanned<Library>>,
    pub wasm: Option<Spanned<String>>,
    pub spawn: Option<Spanned<Words>>,
    pub files: Option<Spanned<Words>>,
    #[serde(default)]
    pub env: BTreeMap<Spanned<String>, Spanned<String>>,
    pub build: Option<String>,
    pub qos: Option<Spanned<String>>,
    pub timeout: Option<Spanned<Time>>,
    #[serde(default)]
    pub isolate: bool,
    #[serde(default)]
    pub each: bool,
    pub retry: Option<RetryTable>,
    pub catch: Option<Spanned<String>>,
    pub next: Option<Spanned<NextValue>>,
    pub memory: Option<Spanned<Size>>,
    pub processes: Option<Spanned<i64>>,
    pub log_rate: Option<Spanned<Flow>>,
    #[serde(default)]
    pub network: bool,
    pub secrets: Option<Spanned<Words>>,
    #[serde(default)]
    pub on: BTreeMap<Spanned<String>, Spanned<String>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = r#"a table such as { attempts = 3, backoff = "10ms" }"#)]
pub(crate) struct RetryTable {
    pub attempts: Option<Spanned<i64>>,
    pub backoff: Option<Spanned<Time>>,
    pub max_backoff: Option<Spanned<Time>>,
}

pub(crate) enum NextValue {
    Name(String),
    Rule(RuleTable),
    Rules(Vec<Spanned<RuleTable>>),
}

#[derive(Deserialize, Default)]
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
pub(crate) struct Words(pub Vec<String>);

impl<'de> Deserialize<'de> for Words {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        list(from, r#"a list of strings, such as ["a", "b"]"#).map(Self)
    }
}

fn stages<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Spanned<StageTable>>, D::Error> {
    list(from, "a [[stage]] table, in double brackets, for each stage")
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
