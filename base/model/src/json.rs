//! Any bytes as a value in a JSON document.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::condition::without_bom;

/// Appends JSON as it is, nothing as `null`, other text as a string, and other bytes as
/// `{"base64": "…"}`.
pub fn push_value(json: &mut Vec<u8>, bytes: &[u8]) {
    if let Ok(value) = serde_json::from_slice::<&RawValue>(without_bom(bytes)) {
        return json.extend_from_slice(value.get().as_bytes());
    }
    let value = match str::from_utf8(bytes) {
        Ok("") => Value::Null,
        Ok(text) => text.into(),
        Err(_) => json!({ "base64": BASE64_STANDARD.encode(bytes) }),
    };
    json.extend(value.to_string().into_bytes());
}
