//! What people and functions write: the two TOML files, conditions and JSON.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::value::RawValue;
use serde_json::{Value, from_slice, json};
use tactus_model::{Conditions, Mistake, Next, NodeFile, Plan, Rule, tables, without_bom};
use tactus_worker::fuzzing::{elements, object};

pub fn files(data: &[u8]) {
    let source = &*String::from_utf8_lossy(data);
    let can_be_shown = |mistake: Mistake| {
        assert!(source.get(mistake.span.clone()).is_some(), "{mistake:?}");
        assert!(!mistake.cause.is_empty());
    };
    Plan::parse(source).map_or_else(can_be_shown, |plan| is_sound(&plan));

    // Any other address might be looked up on the network, and an escape might spell its key.
    let rest = source.replace("listen = '127.0.0.1:8081'", "");
    if !rest.contains("listen") && !rest.contains('\\') {
        NodeFile::parse(source, Some(&[0, 1])).map_or_else(can_be_shown, |file| {
            let mut paths = file.grants.values().flat_map(|to| [&to.read, &to.write, &to.devices]);
            assert!(paths.all(|paths| paths.iter().all(|path| path.is_absolute())));
        });
    }
}

/// What the engine and the workers take for granted.
fn is_sound(plan: &Plan) {
    let placed: usize = plan.segments.iter().map(|segment| segment.stages.len()).sum();
    assert!(placed == plan.stages.len() && placed > 0 && plan.max_steps > 0);
    assert!(plan.max_body > 0 && plan.max_body < u32::MAX as usize);
    for (id, stage) in plan.stages.iter().enumerate() {
        assert!(plan.segments[stage.segment].stages.contains(&id) && !stage.next.is_empty());
        assert_eq!(plan.stages.iter().position(|other| other.name == stage.name), Some(id));
        let targets = stage.next.iter().flat_map(|rule| match &rule.to {
            Next::Stage(next) => vec![*next],
            Next::Fork { all, join } => all.iter().chain(join).copied().collect(),
            Next::End | Next::Drop => Vec::new(),
        });
        assert!(targets.chain(stage.catch).all(|next| next < placed));
        Conditions::new(&stage.next).unwrap();
    }
    // This is how a worker gets it.
    let sent = serde_json::to_vec(plan).unwrap();
    assert_eq!(serde_json::to_vec(&from_slice::<Plan>(&sent).unwrap()).unwrap(), sent);
}

/// Three lines: a condition, an output, and attributes with `;` for NUL.
pub fn condition(data: &[u8]) {
    let mut lines = data.splitn(3, |&byte| byte == b'\n');
    let [when, output, attributes] = [(); 3].map(|()| lines.next().unwrap_or_default());
    let when = String::from_utf8_lossy(when);
    let attributes: Vec<u8> = attributes.iter().map(|&c| if c == b';' { 0 } else { c }).collect();
    let choose = |whens: &[Option<&str>]| {
        let rule = |when: &Option<&str>| Rule { when: when.map(Into::into), to: Next::End };
        let conditions = Conditions::new(&whens.iter().map(rule).collect::<Vec<_>>()).ok()?;
        Some(conditions.choose(output, &attributes).ok())
    };
    let Some(chosen) = choose(&[Some(&when), None]) else { return };
    assert!(chosen.is_none_or(|rule| rule < 2));
    // The second rule turns off the shortcut that gathers only the attributes which are named.
    // A loop over a map has no fixed order, so it may differ from one try to the next.
    if ![".map", ".filter"].iter().any(|name| when.contains(name)) {
        assert_eq!(choose(&[Some(&when), Some("size(attributes) >= 0")]), Some(chosen), "{when}");
    }
}

pub fn json(data: &[u8]) {
    let found = elements(data).ok().map(|table| {
        (0..).map_while(|index| tables::element(&table, index)).map(|at| &data[at]).collect()
    });
    let expected = from_slice::<Vec<&RawValue>>(without_bom(data)).ok();
    let expected = expected.map(|items| items.iter().map(|item| item.get().as_bytes()).collect());
    assert_eq!(found as Option<Vec<_>>, expected);

    // No output can break out of its place in a join, or take it over its limit.
    let parts = [("a", Some(data)), ("b", None)];
    let joined = object(&parts, usize::MAX).unwrap();
    assert!(object(&parts, joined.len()).is_ok() && object(&parts, joined.len() - 1).is_err());
    let value = joined.strip_prefix(br#"{"a":"#).unwrap().strip_suffix(br#","b":null}"#).unwrap();
    let expected = match (from_slice::<&RawValue>(without_bom(data)), str::from_utf8(data)) {
        (Ok(raw), _) => return assert_eq!(value, raw.get().as_bytes()),
        (_, Ok("")) => Value::Null,
        (_, Ok(text)) => text.into(),
        _ => json!({ "base64": BASE64_STANDARD.encode(data) }),
    };
    assert_eq!(from_slice::<Value>(value).unwrap(), expected);
}
