//! Times, sizes and rates as people write them.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;
use std::time::Duration;

use bytesize::ByteSize;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::{self, Deserialize, Deserializer};
use serde::{Serialize, Serializer};

/// A time such as `"500ms"`.
pub(crate) struct Time(pub Duration);

/// A number of bytes such as `"16MiB"`.
pub(crate) struct Size(pub u64);

/// A number of bytes in a second, such as `"10MiB/s"`.
pub(crate) struct Flow(pub Size);

/// So many events in so much time, such as `"500/s"` or `"3/100ms"`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Rate {
    /// How many.
    pub events: u32,
    /// In how long.
    pub per: Duration,
}

impl Quantity for Rate {
    const EXPECTED: &str = r#"a rate such as "500/s" or "20/min""#;

    fn parse(text: &str) -> Option<Self> {
        let (events, per) = text.split_once('/')?;
        let per = parse_time(per).or_else(|| parse_time(&format!("1{}", per.trim())))?;
        let events = events.trim().parse().ok().filter(|&events| events > 0)?;
        // Workers get it as it is shown, which may be too long to read back.
        let per = parse_time(&show_time(per).to_string())?;
        (!per.is_zero()).then_some(Self { events, per })
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.per.as_nanos() {
            1_000_000_000 => write!(f, "{}/s", self.events),
            _ => write!(f, "{}/{}", self.events, show_time(self.per)),
        }
    }
}

impl Serialize for Rate {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(self)
    }
}

trait Quantity: Sized {
    const EXPECTED: &str;
    fn parse(text: &str) -> Option<Self>;
}

impl Quantity for Time {
    const EXPECTED: &str = r#"a time with its unit, such as "500ms" or "2s""#;

    fn parse(text: &str) -> Option<Self> {
        parse_time(text).map(Self)
    }
}

impl Quantity for Size {
    const EXPECTED: &str = r#"a size such as "16MiB" or "500kB""#;

    fn parse(text: &str) -> Option<Self> {
        text.parse().ok().map(|size: ByteSize| Self(size.0))
    }
}

impl Quantity for Flow {
    const EXPECTED: &str = r#"a size in a second, such as "10MiB/s""#;

    fn parse(text: &str) -> Option<Self> {
        let (size, per) = text.split_once('/')?;
        Size::parse(size.trim()).filter(|_| per.trim() == "s").map(Self)
    }
}

struct Visitor<Q>(PhantomData<Q>);

impl<Q: Quantity> de::Visitor<'_> for Visitor<Q> {
    type Value = Q;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(Q::EXPECTED)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Q, E> {
        Q::parse(text).ok_or_else(|| E::custom(format!("`{text}` is not {}", Q::EXPECTED)))
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<Q, E> {
        self.visit_str(&number.to_string())
    }
}

macro_rules! deserialize_as_quantity {
    ($($quantity:ty),*) => {$(
        impl JsonSchema for $quantity {
            fn schema_name() -> Cow<'static, str> {
                stringify!($quantity).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!({ "type": ["string", "integer"], "description": Self::EXPECTED })
            }
        }

        impl<'de> Deserialize<'de> for $quantity {
            fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                from.deserialize_any(Visitor(PhantomData))
            }
        }
    )*};
}
deserialize_as_quantity!(Time, Size, Flow, Rate);

/// Reads a time such as `500ms`.
pub fn parse_time(text: &str) -> Option<Duration> {
    // Humantime panics on a sum that is just short of overflowing, which nothing this short can be.
    let is_short = text.len() <= 40
        && text.split(|c: char| !c.is_ascii_digit()).all(|digits| digits.len() <= 10);
    humantime::parse_duration(is_short.then_some(text)?).ok()
}

/// A size for a message: `64.0 MiB`.
pub fn show_size(bytes: usize) -> impl fmt::Display {
    ByteSize(bytes as u64)
}

/// A configured time for a message: `1m 30s`.
pub fn show_time(time: Duration) -> impl fmt::Display {
    humantime::format_duration(time)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_that_a_worker_could_not_read_is_refused() {
        assert_eq!(Rate::parse("1/1000000000y1000000000d"), None);
        assert_eq!(Rate::parse("3/90s").unwrap().to_string(), "3/1m 30s");
    }
}
