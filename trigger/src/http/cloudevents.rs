//! CloudEvents 1.0 over HTTP. In either mode a function gets the data as its body, and the context
//! as attributes under `ce.`.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::StatusCode;
use hyper::header::{CONTENT_TYPE, HeaderName};
use hyper::http::request::Parts;
use percent_encoding::percent_decode;
use serde_json::value::RawValue;
use tactus_model::{Problem, attributes, show_size, without_bom};

use super::request::values;

static SPEC_VERSION: HeaderName = HeaderName::from_static("ce-specversion");
const STRUCTURED: &[u8] = b"application/cloudevents+json";
/// A structured event is parsed on the loop, where other runs wait meanwhile.
const MAX_STRUCTURED: usize = 1 << 20;

/// Adds the context of a binary event to `encoded`, or says that the body is a structured one.
pub(super) fn read_head(head: &Parts, encoded: &mut Vec<u8>) -> Result<bool, Problem> {
    let start =
        values(head, &CONTENT_TYPE).next().and_then(|kind| kind.as_bytes().get(..STRUCTURED.len()));
    let is_structured = start.is_some_and(|start| start.eq_ignore_ascii_case(STRUCTURED));
    if !is_structured && values(head, &SPEC_VERSION).next().is_some() {
        let context = head.headers.iter().filter_map(|(name, value)| {
            let bytes = value.as_bytes();
            let bytes = bytes
                .strip_prefix(b"\"")
                .and_then(|rest| rest.strip_suffix(b"\""))
                .unwrap_or(bytes);
            Some((
                name.as_str().strip_prefix("ce-")?.into(),
                percent_decode(bytes).decode_utf8_lossy().into(),
            ))
        });
        add(&context.collect(), encoded)?;
    }
    Ok(is_structured)
}

/// Adds the context of a structured event to `encoded`, and returns its data.
pub fn open_envelope(envelope: &[u8], encoded: &mut Vec<u8>) -> Result<Vec<u8>, Problem> {
    if envelope.len() > MAX_STRUCTURED {
        let detail = format!(
            "a structured CloudEvent may have {}; send it in binary mode",
            show_size(MAX_STRUCTURED)
        );
        return Err(Problem::new(StatusCode::PAYLOAD_TOO_LARGE, detail));
    }
    // A private copy, which no worker can change once it has been found to be text.
    let envelope = without_bom(envelope).to_vec();
    let mut fields: BTreeMap<String, &RawValue> =
        serde_json::from_slice(&envelope).map_err(invalid)?;
    fields.retain(|name, value| name == "data" || value.get() != "null");
    let text = |value: &RawValue| {
        serde_json::from_str(value.get()).unwrap_or_else(|_| value.get().to_owned())
    };
    let (data, binary) = (fields.remove("data"), fields.remove("data_base64").map(text));
    let unstated = if binary.is_some() { "application/octet-stream" } else { attributes::JSON };
    let media_type = fields.remove("datacontenttype").map_or(unstated.into(), text);
    add(&fields.into_iter().map(|(name, value)| (name, text(value))).collect(), encoded)?;
    attributes::push_foreign(encoded, attributes::CONTENT_TYPE, media_type.as_bytes());
    let essence = media_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase();
    Ok(match (binary, data) {
        (Some(binary), _) => BASE64_STANDARD
            .decode(binary)
            .map_err(|why| invalid(format!("`data_base64`: {why}")))?,
        (None, Some(json)) if essence.ends_with("/json") || essence.ends_with("+json") => {
            json.get().into()
        }
        (None, data) => data.map(text).unwrap_or_default().into(),
    })
}

fn add(context: &BTreeMap<String, String>, encoded: &mut Vec<u8>) -> Result<(), Problem> {
    let lacks = |name: &&str| context.get(*name).is_none_or(String::is_empty);
    if let Some(name) = ["specversion", "id", "source", "type"].into_iter().find(lacks) {
        return Err(invalid(format!("it has no `{name}`")));
    }
    for (name, value) in context {
        let key = format!("ce.{name}");
        if !attributes::is_key(key.as_bytes()) || value.contains('\0') {
            return Err(invalid(format!("{name:?} cannot be an attribute")));
        }
        attributes::push(encoded, key.as_bytes(), value.as_bytes());
    }
    if encoded.len() > attributes::MAX_SIZE {
        return Err(invalid(format!(
            "its attributes are over {}",
            show_size(attributes::MAX_SIZE)
        )));
    }
    Ok(())
}

fn invalid(why: impl std::fmt::Display) -> Problem {
    Problem::new(StatusCode::BAD_REQUEST, format!("this is no CloudEvent: {why}"))
}
