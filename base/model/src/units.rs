//! Times and sizes as people write them.

use std::fmt;
use std::marker::PhantomData;
use std::time::Duration;

use bytesize::ByteSize;
use serde::de::{self, Deserialize, Deserializer};

/// A time such as `"500ms"`.
pub(crate) struct Time(pub Duration);

/// A number of bytes such as `"16MiB"`.
pub(crate) struct Size(pub u64);

trait Quantity: Sized {
    const EXPECTED: &str;
    fn parse(text: &str) -> Option<Self>;
}

impl Quantity for Time {
    const EXPECTED: &str = r#"a time with its unit, such as "500ms" or "2s""#;

    fn parse(text: &str) -> Option<Self> {
        humantime::parse_duration(text).ok().map(Self)
    }
}

impl Quantity for Size {
    const EXPECTED: &str = r#"a size such as "16MiB" or "500kB""#;

    fn parse(text: &str) -> Option<Self> {
        text.parse().ok().map(|size: ByteSize| Self(size.0))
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

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(Visitor(PhantomData))
    }
}

impl<'de> Deserialize<'de> for Size {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(Visitor(PhantomData))
    }
}

/// A size for a message: `64.0 MiB`.
pub fn show_size(bytes: usize) -> impl fmt::Display {
    ByteSize(bytes as u64)
}

/// A configured time for a message: `1m 30s`.
pub fn show_time(time: Duration) -> impl fmt::Display {
    humantime::format_duration(time)
}
