//! W3C trace context.

use std::fmt;

/// The value of a `traceparent` header.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct TraceParent {
    /// The whole trace.
    pub trace: u128,
    /// The span of the sender.
    pub span: u64,
    /// Whether the sender records the trace.
    pub is_sampled: bool,
}

impl TraceParent {
    /// One that is not valid is to be ignored. A later version may have more fields.
    pub fn parse(text: &[u8]) -> Option<Self> {
        let mut fields = str::from_utf8(text).ok()?.trim().split('-');
        let mut number = |digits| {
            let is_hex =
                |field: &&str| field.bytes().all(|c| matches!(c, b'0'..=b'9' | b'a'..=b'f'));
            let field = fields.next().filter(|field| field.len() == digits).filter(is_hex)?;
            u128::from_str_radix(field, 16).ok()
        };
        let (version, trace, span, flags) =
            (number(2)?, number(32)?, number(16)? as u64, number(2)?);
        let is_valid =
            version != 0xff && trace != 0 && span != 0 && (version > 0 || fields.next().is_none());
        is_valid.then_some(Self { trace, span, is_sampled: flags & 1 != 0 })
    }
}

impl fmt::Display for TraceParent {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "00-{:032x}-{:016x}-{:02x}", self.trace, self.span, u8::from(self.is_sampled))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_valid_one_is_read() {
        let valid = TraceParent { trace: 0xabc, span: 0xdef, is_sampled: true }.to_string();
        let read = |text: &str| TraceParent::parse(text.as_bytes()).map(|it| it.to_string());
        assert_eq!(read(&valid), Some(valid.clone()));
        assert_eq!(read(&format!("01{}-more", &valid[2..])), Some(valid.clone()));
        let slips =
            [("abc", "000"), ("def", "000"), ("abc", "ABC"), ("-01", "-1"), ("-01", "-01-more")];
        for (from, to) in slips {
            assert_eq!(read(&valid.replace(from, to)), None, "{to}");
        }
    }
}
