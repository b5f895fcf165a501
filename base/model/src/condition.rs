//! The `when` of a rule and the `key` of a trigger, in CEL. Only workers evaluate a rule: it may have
//! to parse a large output.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use cel::common::ast::{Expr, LiteralValue, operators};
use cel::common::types::{
    CelBool, CelDouble, CelInt, CelList, CelMap, CelMapKey, CelNull, CelString, CelUInt,
};
use cel::common::value::{CowVal, Val};
use cel::context::VariableResolver;
use cel::{Context, Env, Value};
use serde_json::Value as Json;

use crate::attributes;
use crate::mistake::Mistake;
use crate::plan::Rule;
use crate::units::show_size;

const MAX_LENGTH: usize = 2048;
const MAX_NESTING: u16 = 32;
/// The most bytes of body that a key may read, as that is parsed on a loop.
const MAX_KEYED_BODY: usize = 256 << 10;

pub(crate) struct Compiler(Arc<Env>);

impl Compiler {
    pub fn new() -> Self {
        Self(Arc::new(Env::stdlib()))
    }

    /// The mistake has no place yet.
    pub fn compile(&self, source: &str) -> Result<cel::IdedExpr, Mistake> {
        self.compile_over("output", source)
    }

    /// With `body` as the name of the JSON that it may read.
    fn compile_over(&self, body: &str, source: &str) -> Result<cel::IdedExpr, Mistake> {
        let variables = [body, "attributes"];
        let wrong = |cause: String, help: &str| Mistake::new(0..0, cause, help);
        if source.len() > MAX_LENGTH {
            let cause = format!("the condition is longer than {}", show_size(MAX_LENGTH));
            return Err(wrong(cause, "choose in a function, and set an attribute"));
        }
        let parsed = self.0.parser().max_recursion_depth(MAX_NESTING).parse(source);
        let expression = parsed.map_err(|errors| {
            let first = errors.errors.first().map_or("", |error| &error.msg);
            // What follows is a list of every token that could have come.
            let first = first.split(" expecting {").next().unwrap_or_default();
            let help = "write CEL, such as \"output.score > 0.8 && attributes.method == 'POST'\"";
            wrong(format!("the condition does not compile: {first}"), help)
        })?;
        let references = expression.references();
        let is_known =
            |name: &&str| variables.contains(name) || self.0.types().find_type(name).is_some();
        if let Some(name) = references.variables().into_iter().filter(|name| !is_known(name)).min()
        {
            let help = Mistake::nearest(name, &variables).map_or(
                format!("it can read `{body}` and `attributes`; write text in quotes, as '{name}'"),
                |nearest| format!("did you mean `{nearest}`?"),
            );
            return Err(wrong(format!("the condition reads `{name}`, which is unknown"), &help));
        }
        // Operators are calls too, under names such as `_>_`.
        let is_unknown =
            |name: &&str| name.starts_with(char::is_alphabetic) && self.0.function(name).is_none();
        if let Some(name) = references.functions().into_iter().filter(is_unknown).min() {
            let help = "it has CEL's standard functions, except those for times";
            return Err(wrong(format!("the condition calls `{name}`, which is unknown"), help));
        }
        Ok(expression)
    }
}

/// The conditions of one stage's rules, ready to be tried.
pub struct Conditions {
    env: Arc<Env>,
    rules: Vec<Option<(String, cel::IdedExpr)>>,
    /// The only attributes that they can read, if they name them all.
    keys: Option<Vec<String>>,
}

impl Conditions {
    /// Of rules that [`Plan::parse`](crate::Plan::parse) has checked.
    pub fn new(rules: &[Rule]) -> Result<Self, Mistake> {
        let compiler = Compiler::new();
        let compile = |rule: &Rule| {
            rule.when.clone().map(|when| compiler.compile(&when).map(|cel| (when, cel))).transpose()
        };
        let (rules, mut keys): (Vec<_>, _) =
            (rules.iter().map(compile).collect::<Result<_, _>>()?, Vec::new());
        let names_all =
            rules.iter().flatten().all(|(_, condition)| name_keys(condition, &mut keys));
        Ok(Self { rules, keys: names_all.then_some(keys), env: compiler.0 })
    }

    /// The first rule that holds for a stage's output, or why there is none.
    pub fn choose(&self, output: &[u8], attributes: &[u8]) -> Result<usize, String> {
        let scope = Scope::new(output, attributes, self.keys.as_deref());
        let mut context = Context::with_env(self.env.clone());
        context.set_variable_resolver(&scope);
        for (index, rule) in self.rules.iter().enumerate() {
            let Some((source, condition)) = rule else { return Ok(index) };
            let why = match (Value::resolve(condition, &context), scope.parsed.get()) {
                (Ok(Value::Bool(true)), _) => return Ok(index),
                (Ok(Value::Bool(false)), _) => continue,
                (Ok(other), _) => format!("it gives a {}, not true or false", other.type_of()),
                (Err(_), Some(Err(why))) => format!("the output is not JSON: {why}"),
                (Err(why), _) => why.to_string(),
            };
            return Err(format!("cannot try the rule `{source}`: {why}"));
        }
        Err("no rule of `next` holds for the output".into())
    }
}

/// The `key` of a trigger, ready to be worked out.
pub struct KeyRule {
    env: Arc<Env>,
    expression: cel::IdedExpr,
    reads_body: bool,
}

impl KeyRule {
    /// The mistake has no place yet.
    pub fn new(source: &str) -> Result<Self, Mistake> {
        let compiler = Compiler::new();
        let expression = compiler.compile_over("body", source)?;
        let reads_body = expression.references().has_variable("body");
        Ok(Self { env: compiler.0, expression, reads_body })
    }

    /// The key of a message, or why it has none.
    pub fn of(&self, body: &[u8], attributes: &[u8]) -> Result<String, String> {
        if self.reads_body && body.len() > MAX_KEYED_BODY {
            return Err(format!(
                "`key` reads the body, which is over {}",
                show_size(MAX_KEYED_BODY)
            ));
        }
        let (scope, mut context) =
            (Scope::new(body, attributes, None), Context::with_env(self.env.clone()));
        context.set_variable_resolver(&scope);
        let why = match (Value::resolve(&self.expression, &context), scope.parsed.get()) {
            (Ok(Value::String(text)), _) => return Ok(text.to_string()),
            (Ok(Value::Int(number)), _) => return Ok(number.to_string()),
            (Ok(Value::UInt(number)), _) => return Ok(number.to_string()),
            (Ok(other), _) => format!("it gives a {}, not text or a whole number", other.type_of()),
            (Err(_), Some(Err(why))) => format!("the body is not JSON: {why}"),
            (Err(why), _) => why.to_string(),
        };
        Err(format!("cannot work out the `key`: {why}"))
    }
}

/// Adds the attributes that `condition` names to `keys`, and says whether it can read no other.
fn name_keys(condition: &cel::IdedExpr, keys: &mut Vec<String>) -> bool {
    let is_all =
        |part: &cel::IdedExpr| matches!(&part.expr, Expr::Ident(name) if name == "attributes");
    let key = match &condition.expr {
        Expr::Select(select) if is_all(&select.operand) => &select.field,
        Expr::Call(call) => match (&*call.func_name, &call.args[..]) {
            (operators::INDEX, [map, key]) | (operators::IN, [key, map])
                if let (true, Expr::Literal(LiteralValue::String(key))) =
                    (is_all(map), &key.expr) =>
            {
                key.inner()
            }
            _ => {
                return call
                    .target
                    .iter()
                    .map(Box::as_ref)
                    .chain(&call.args)
                    .all(|part| name_keys(part, keys));
            }
        },
        _ => return !condition.references().has_variable("attributes"),
    };
    keys.push(key.into());
    true
}

/// The variables, each made only if a condition gets as far as reading it.
struct Scope<'a> {
    output: &'a [u8],
    attributes: &'a [u8],
    keys: Option<&'a [String]>,
    parsed: OnceLock<serde_json::Result<Box<dyn Val>>>,
    map: OnceLock<CelMap<'a>>,
}

impl<'a> Scope<'a> {
    fn new(output: &'a [u8], attributes: &'a [u8], keys: Option<&'a [String]>) -> Self {
        Self { output, attributes, keys, parsed: OnceLock::new(), map: OnceLock::new() }
    }
}

impl VariableResolver for Scope<'_> {
    fn resolve<'b>(&'b self, name: &str) -> Option<CowVal<'b, 'b>> {
        let text = |bytes| CelString::from(String::from_utf8_lossy(bytes));
        match name {
            "output" | "body" => {
                let parsed = self
                    .parsed
                    .get_or_init(|| serde_json::from_slice(without_bom(self.output)).map(value));
                Some(CowVal::Borrowed(&**parsed.as_ref().ok()?))
            }
            "attributes" => Some(CowVal::Borrowed(self.map.get_or_init(|| {
                let is_read = |key| {
                    self.keys.is_none_or(|keys| keys.iter().any(|read| read.as_bytes() == key))
                };
                let entries = attributes::public(self.attributes)
                    .filter(|&(key, _)| is_read(key))
                    .map(|(key, value)| (CelMapKey::String(text(key)), Box::new(text(value)) as _));
                entries.collect::<HashMap<_, _>>().into()
            }))),
            // CEL asks for a dotted name whole before it selects, so the usual rule needs no map.
            _ => {
                let key = name.strip_prefix("attributes.")?;
                Some(CowVal::owned(text(attributes::get(self.attributes, key.as_bytes())?)))
            }
        }
    }
}

/// Text without the mark that some editors put before it.
pub fn without_bom(text: &[u8]) -> &[u8] {
    text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text)
}

fn value(json: Json) -> Box<dyn Val> {
    match json {
        Json::Null => Box::new(CelNull),
        Json::Bool(truth) => Box::new(CelBool::from(truth)),
        Json::Number(number) => match (number.as_i64(), number.as_u64()) {
            (Some(int), _) => Box::new(CelInt::from(int)),
            (_, Some(large)) => Box::new(CelUInt::from(large)),
            _ => Box::new(CelDouble::from(number.as_f64().unwrap_or(f64::NAN))),
        },
        Json::String(text) => Box::new(CelString::from(text)),
        Json::Array(items) => {
            Box::new(CelList::from(items.into_iter().map(value).collect::<Vec<_>>()))
        }
        Json::Object(fields) => {
            let fields = fields.into_iter().map(|(key, field)| (key.into(), value(field)));
            Box::new(CelMap::from(fields.collect::<HashMap<_, _>>()))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::Next;

    fn holds(when: &str, output: &str) -> Result<bool, String> {
        let rules = [Some(when.into()), None].map(|when| Rule { when, to: Next::End });
        let conditions = Conditions::new(&rules).map_err(|mistake| mistake.cause)?;
        let attributes = b"unit\0in\0unit\0mm\0error.kind\0timeout\0header.x-line\0four\0";
        conditions.choose(output.as_bytes(), attributes).map(|rule| rule == 0)
    }

    #[test]
    fn conditions_read_json_and_attributes() {
        let output = r#"{"score": 1, "limit": 0.82, "tags": ["a", "b"], "deep": {"gap": null}}"#;
        for when in [
            "output.score > 0.8 && output.score == 1.0 && output.score % 2 == 1",
            "output.limit == 0.82 && output.deep.gap == null && !has(output.other)",
            "output.tags.exists(tag, tag == 'b') && size(output.tags) == 2 && 'a' in output.tags",
            "attributes.unit == 'mm' && attributes['unit'] == 'mm' && attributes.unit.startsWith('m')",
            "attributes.error.kind == 'timeout' && attributes['header.x-line'].matches('^f.+r$')",
            "has(attributes.unit) && !('other' in attributes) && type(output.score) == int",
            "attributes['unit'] == 'mm' && size(attributes) == 3 && attributes['un' + 'it'] == 'mm'",
        ] {
            assert_eq!(holds(when, output), Ok(true), "{when}");
            assert_eq!(holds(&format!("!({when})"), output), Ok(false), "{when}");
        }
    }

    #[test]
    fn the_output_need_be_json_only_if_it_is_read() {
        assert_eq!(holds("attributes.unit == 'mm' || output.a", "\u{0}"), Ok(true));
        assert!(holds("output.a", "\u{0}").unwrap_err().contains("the output is not JSON"));
    }

    #[test]
    fn a_condition_that_cannot_be_tried_is_an_error_and_not_false() {
        assert!(holds("output.a > 1", "{}").unwrap_err().contains("No such key: a"));
        assert!(holds("attributes.gap == ''", "").unwrap_err().contains("No such key: gap"));
        assert!(holds("output", "1").unwrap_err().contains("not true or false"));
    }

    #[test]
    fn deep_nesting_is_refused() {
        let nested = format!("{}true{}", "(".repeat(1000), ")".repeat(1000));
        assert!(holds(&nested, "").unwrap_err().contains("does not compile"));
        assert!(holds("output == 1", &"[".repeat(100_000)).unwrap_err().contains("not JSON"));
    }
}
