//! Taking an array apart for `each`, and putting outputs together as JSON.

use std::fmt;

use anyhow::{Result, anyhow, ensure};

use serde::de::{self, Deserializer, SeqAccess};
use serde_json::value::RawValue;
use tactus_model::tables::{MAX_ELEMENTS, push_element};
use tactus_model::{show_size, without_bom};

/// Lists where the elements of a JSON array are.
pub(crate) fn elements(array: &[u8]) -> Result<Vec<u8>> {
    struct Lister<'a>(&'a [u8]);

    impl<'a> de::Visitor<'a> for Lister<'a> {
        type Value = Vec<u8>;

        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("an array")
        }

        fn visit_seq<A: SeqAccess<'a>>(self, mut items: A) -> Result<Vec<u8>, A::Error> {
            let mut table = Vec::new();
            for _ in 0..=MAX_ELEMENTS {
                let Some(item) = items.next_element::<&RawValue>()? else { return Ok(table) };
                let start = item.get().as_ptr().addr() - self.0.as_ptr().addr();
                push_element(&mut table, start..start + item.get().len());
            }
            Err(de::Error::custom(format!("it has more than {MAX_ELEMENTS} elements")))
        }
    }

    let mut reader = serde_json::Deserializer::from_slice(without_bom(array));
    let table =
        reader.deserialize_seq(Lister(array)).and_then(|table| reader.end().map(|()| table));
    table.map_err(|why| anyhow!("`each` cannot take the input as a JSON array: {why}"))
}

/// The outputs of some branches, by their names.
pub(crate) fn object<'a>(
    parts: impl Iterator<Item = (&'a str, Option<&'a [u8]>)>,
    max_body: usize,
) -> Result<Vec<u8>> {
    let mut json = Vec::new();
    for (name, output) in parts {
        json.push(if json.is_empty() { b'{' } else { b',' });
        serde_json::to_writer(&mut json, name)?;
        json.push(b':');
        push_value(&mut json, output.unwrap_or_default(), max_body - 1)?;
    }
    json.push(b'}');
    Ok(json)
}

/// Appends an output as a value, unless that takes it past `limit`.
pub(crate) fn push_value(json: &mut Vec<u8>, output: &[u8], limit: usize) -> Result<()> {
    tactus_model::push_value(json, output);
    let size = show_size(json.len());
    ensure!(
        json.len() <= limit,
        "as JSON the outputs take {size} or more, which is over `max_body`"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use tactus_model::tables::element;

    use super::*;

    #[test]
    fn any_output_becomes_a_value() {
        let outputs: [&[u8]; 5] = [b" {\"a\": [1]}\n", b"say \"hi\"\n", b"\xff\x00", b"", b"1 2"];
        let parts = ["a", "b", "c", "d", "e"].into_iter().zip(outputs.map(Some));
        let json = object(parts.chain([("f", None)]), 100).unwrap();
        let expected = r#"{"a":{"a": [1]},"b":"say \"hi\"\n","c":{"base64":"/wA="},"d":null,"e":"1 2","f":null}"#;
        assert_eq!(str::from_utf8(&json).unwrap(), expected);
        assert!(object([("a", Some(&b"1"[..]))].into_iter(), 6).is_err());
    }

    #[test]
    fn elements_are_found_where_they_lie() {
        let array = "\u{feff}[ 1 ,\"a,]\",\r\n{\"b\": [2]} ]\n";
        let table = elements(array.as_bytes()).unwrap();
        let found: Vec<_> = (0..).map_while(|n| element(&table, n)).map(|at| &array[at]).collect();
        assert_eq!(found, ["1", "\"a,]\"", "{\"b\": [2]}"]);
        for wrong in ["", "{}", "[1", "[1] 2"] {
            assert!(elements(wrong.as_bytes()).is_err(), "{wrong}");
        }
    }
}
