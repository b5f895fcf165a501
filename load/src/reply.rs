//! Finds the status and the end of a reply as its bytes arrive, and keeps none of its body.

use std::io;
use std::mem::{self, MaybeUninit};

use httparse::Status::{Complete, Partial};

const MAX_HEADERS: usize = 128;
/// The most that is kept of a head, or of a line between chunks, that has not ended.
const MAX_PENDING: usize = 256 << 10;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Reply {
    pub status: u16,
    pub keep_alive: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Part {
    #[default]
    Head,
    Body(u64),
    BodyUntilClose,
    ChunkSize,
    Chunk(u64),
    Trailer,
    End,
}

/// Reads one reply.
#[derive(Default)]
pub(crate) struct Reader {
    part: Part,
    reply: Reply,
    /// Stays unallocated while heads arrive whole.
    pending: Vec<u8>,
}

impl Reader {
    /// Takes the next bytes, or none for the end of the stream. Returns the reply once it is whole.
    pub fn feed(&mut self, bytes: &[u8]) -> io::Result<Option<Reply>> {
        if bytes.is_empty() {
            return match self.part {
                Part::BodyUntilClose => Ok(Some(self.reply)),
                _ => Err(io::ErrorKind::UnexpectedEof.into()),
            };
        }
        let mut joined = mem::take(&mut self.pending);
        let mut rest = bytes;
        if !joined.is_empty() {
            joined.extend_from_slice(bytes);
            rest = &joined;
        }
        while let Some(used) = self.step(rest)? {
            rest = &rest[used..];
        }
        match self.part {
            Part::End if rest.is_empty() => Ok(Some(self.reply)),
            Part::End => Err(invalid("bytes after the reply")),
            _ if rest.len() > MAX_PENDING => Err(invalid("an endless head or line")),
            _ => {
                self.pending = rest.to_vec();
                Ok(None)
            }
        }
    }

    /// Returns how many bytes it used, or `None` if it can go no further with these.
    fn step(&mut self, bytes: &[u8]) -> io::Result<Option<usize>> {
        let available = bytes.len() as u64;
        let (used, next) = match self.part {
            _ if bytes.is_empty() => return Ok(None),
            Part::End => return Ok(None),
            Part::Head => return self.head(bytes),
            Part::Body(left) if left > available => (bytes.len(), Part::Body(left - available)),
            Part::Body(left) => (left as usize, Part::End),
            Part::BodyUntilClose => (bytes.len(), Part::BodyUntilClose),
            Part::Chunk(left) if left > available => (bytes.len(), Part::Chunk(left - available)),
            Part::Chunk(left) => (left as usize, Part::ChunkSize),
            Part::ChunkSize => match httparse::parse_chunk_size(bytes) {
                Ok(Complete((used, 0))) => (used, Part::Trailer),
                // A line ending follows the data.
                Ok(Complete((used, size))) => (used, Part::Chunk(size.saturating_add(2))),
                Ok(Partial) => return Ok(None),
                Err(_) => return Err(invalid("a bad chunk size")),
            },
            Part::Trailer => match bytes.windows(2).position(|pair| pair == b"\r\n") {
                Some(0) => (2, Part::End),
                Some(length) => (length + 2, Part::Trailer),
                None => return Ok(None),
            },
        };
        self.part = next;
        Ok(Some(used))
    }

    fn head(&mut self, bytes: &[u8]) -> io::Result<Option<usize>> {
        let mut headers = [const { MaybeUninit::uninit() }; MAX_HEADERS];
        let mut head = httparse::Response::new(&mut []);
        let parsed = httparse::ParserConfig::default()
            .parse_response_with_uninit_headers(&mut head, bytes, &mut headers)
            .map_err(|_| invalid("a bad head"))?;
        let (Complete(used), Some(status)) = (parsed, head.code) else { return Ok(None) };

        let values = |name: &'static str| {
            let named = head.headers.iter().filter(move |it| it.name.eq_ignore_ascii_case(name));
            named.flat_map(|it| it.value.split(|&byte| byte == b',')).map(<[u8]>::trim_ascii)
        };
        let has = |name, word: &[u8]| values(name).any(|value| value.eq_ignore_ascii_case(word));
        self.part = match (status, values("content-length").next()) {
            (100..200, _) => Part::Head,
            (204 | 304, _) => Part::End,
            _ if has("transfer-encoding", b"chunked") => Part::ChunkSize,
            (_, None) => Part::BodyUntilClose,
            (_, Some(length)) => match str::from_utf8(length).map(str::parse) {
                Ok(Ok(0)) => Part::End,
                Ok(Ok(length)) => Part::Body(length),
                _ => return Err(invalid("a bad length")),
            },
        };
        let closes = self.part == Part::BodyUntilClose || has("connection", b"close");
        self.reply = Reply { status, keep_alive: head.version == Some(1) && !closes };
        Ok(Some(used))
    }
}

pub(crate) fn invalid(what: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("the server sent {what}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_ends_at_its_last_byte_however_it_is_split() {
        let chunked = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n\
                       2\r\nhi\r\n1;x\r\n!\r\n0\r\nsum: 3\r\n\r\n";
        for (text, status, keep_alive) in [
            ("HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhi", 200, true),
            ("HTTP/1.1 429 No\r\ncontent-length: 0\r\nconnection: Close\r\n\r\n", 429, false),
            ("HTTP/1.0 200 OK\r\ncontent-length: 1\r\n\r\n!", 200, false),
            ("HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 204 No Content\r\n\r\n", 204, true),
            (chunked, 200, true),
        ] {
            for size in 1..=text.len() {
                let mut reader = Reader::default();
                let pieces = text.as_bytes().chunks(size);
                let mut seen: Vec<_> = pieces.map(|piece| reader.feed(piece).unwrap()).collect();
                assert_eq!(seen.pop(), Some(Some(Reply { status, keep_alive })), "{text}");
                assert!(seen.iter().all(Option::is_none), "{text}");
            }
        }
    }

    #[test]
    fn only_a_reply_with_no_length_ends_with_the_stream() {
        let close_after = |text: &str| {
            let mut reader = Reader::default();
            assert_eq!(reader.feed(text.as_bytes()).unwrap(), None);
            reader.feed(b"").ok().flatten()
        };
        let closed = Reply { status: 200, keep_alive: false };
        assert_eq!(close_after("HTTP/1.1 200 OK\r\n\r\nhi"), Some(closed));
        assert_eq!(close_after("HTTP/1.1 200 OK\r\ncontent-length: 3\r\n\r\nhi"), None);
    }

    #[test]
    fn malformed_replies_are_errors() {
        for text in [
            "hello\r\n",
            "HTTP/1.1 200 OK\r\ncontent-length: -1\r\n\r\n",
            "HTTP/1.1 200 OK\r\ncontent-length: 1\r\n\r\nhi",
            "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\nz\r\n",
            &format!("HTTP/1.1 200 OK\r\nlong: {}", "x".repeat(MAX_PENDING)),
        ] {
            assert!(Reader::default().feed(text.as_bytes()).is_err(), "{text:.60}");
        }
    }
}
