//! Closing the connections of clients that are too slow, at no cost in timers to each request.

use std::cell::Cell;
use std::io::{self, Cursor, IoSlice, Write};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::Buf;

use hyper::StatusCode;
use hyper::body::{Body, Frame, SizeHint};
use tactus_model::{Problem, show_time};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::sleep;

use super::reply;

/// A body that is coming must grow by this many bytes in this much time, and one that is going must move.
pub(super) const LEAST_PROGRESS: (usize, Duration) = (16 << 10, Duration::from_secs(30));
/// The time for a request's head, or a TLS handshake.
pub(super) const HEAD_LIMIT: Duration = Duration::from_secs(10);
/// Each limit may be overrun by this much.
const TICK: Duration = Duration::from_secs(5);

/// A reply this small is copied into one piece, as `send` costs the kernel less than `writev`.
const JOINED: usize = 512;

/// What has happened on one connection.
#[derive(Default)]
pub(super) struct Meter {
    requests: Cell<u64>,
    at_work: Cell<usize>,
    /// The replies that have not all been written.
    unsent: Cell<usize>,
    /// Whether a part of a request's head has come. HTTP/2 has other frames between requests.
    in_head: Cell<bool>,
    is_multiplexed: Cell<bool>,
    written: Cell<usize>,
    is_blocked: Cell<bool>,
    is_too_late: Cell<bool>,
}

/// A request that has not been answered yet.
pub(super) struct AtWork(Rc<Meter>);

impl Drop for AtWork {
    fn drop(&mut self) {
        self.0.at_work.update(|count| count - 1);
    }
}

impl AtWork {
    pub fn answer<B>(self, body: B) -> Unsent<B> {
        Unsent::new(body, &self.0)
    }
}

/// A reply's body, or a frame of it, that the connection still holds.
pub(super) struct Unsent<T>(T, Rc<Meter>);

impl<T> Unsent<T> {
    fn new(part: T, meter: &Rc<Meter>) -> Self {
        meter.unsent.update(|count| count + 1);
        Self(part, meter.clone())
    }
}

impl<T> Drop for Unsent<T> {
    fn drop(&mut self) {
        self.1.unsent.update(|count| count - 1);
    }
}

impl<B: Body + Unpin> Body for Unsent<B> {
    type Data = Unsent<B::Data>;
    type Error = B::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
    ) -> Poll<Option<Result<Frame<Self::Data>, B::Error>>> {
        Pin::new(&mut self.0)
            .poll_frame(cx)
            .map_ok(|frame| frame.map_data(|data| Unsent::new(data, &self.1)))
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.0.size_hint()
    }
}

impl<D: Buf> Buf for Unsent<D> {
    fn remaining(&self) -> usize {
        self.0.remaining()
    }

    fn chunk(&self) -> &[u8] {
        self.0.chunk()
    }

    fn advance(&mut self, count: usize) {
        self.0.advance(count);
    }
}

impl Meter {
    pub fn begin(self: &Rc<Self>, is_multiplexed: bool) -> AtWork {
        self.requests.update(|count| count + 1);
        self.at_work.update(|count| count + 1);
        self.in_head.set(false);
        self.is_multiplexed.set(is_multiplexed);
        AtWork(self.clone())
    }

    /// Ends when the connection should. It may be `idle` so long between requests.
    pub async fn overdue(&self, idle: Duration) {
        let (mut seen, mut stalled, mut in_head) = ((0, 0), Duration::ZERO, Duration::ZERO);
        loop {
            let had_head = self.in_head.get();
            sleep(TICK).await;
            let (requests, written) = (self.requests.get(), self.written.get());
            let is_same_head = had_head && self.in_head.get() && requests == seen.0;
            in_head = if is_same_head { in_head + TICK } else { Duration::ZERO };
            stalled += TICK;
            if self.at_work.get() > 0 || requests != seen.0 || written - seen.1 >= LEAST_PROGRESS.0
            {
                (seen, stalled) = ((requests, written), Duration::ZERO);
            }
            self.is_too_late.set(in_head >= HEAD_LIMIT && !self.is_blocked.get());
            // A full socket is the kernel's to time. An HTTP/2 client can also stall a reply by giving no credit.
            let limit = if self.unsent.get() > 0 { LEAST_PROGRESS.1 } else { idle };
            if self.is_too_late.get() || stalled >= limit && !self.is_blocked.get() {
                return;
            }
        }
    }

    fn wrote(&self, outcome: &Poll<io::Result<usize>>) {
        self.is_blocked.set(outcome.is_pending());
        if let Poll::Ready(Ok(count)) = outcome {
            self.written.update(|written| written + count);
        }
    }
}

/// A connection that keeps its [`Meter`] up to date.
pub(super) struct Metered<S: AsyncWrite + Unpin> {
    pub stream: S,
    pub meter: Rc<Meter>,
}

impl<S: AsyncWrite + Unpin> Drop for Metered<S> {
    fn drop(&mut self) {
        if self.meter.is_too_late.get() {
            let detail =
                format!("the request's head did not come within {}", show_time(HEAD_LIMIT));
            let farewell = reply::raw(&Problem::new(StatusCode::REQUEST_TIMEOUT, detail));
            let _ = Pin::new(&mut self.stream)
                .poll_write(&mut Context::from_waker(Waker::noop()), &farewell);
        }
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncRead for Metered<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let (outcome, meter) = (Pin::new(&mut self.stream).poll_read(cx, buffer), &self.meter);
        if outcome.is_ready() && meter.at_work.get() == 0 && !meter.is_multiplexed.get() {
            meter.is_multiplexed.set(buffer.filled().starts_with(b"PRI * HTTP/2"));
            // Some clients end a request with a line break too many.
            let is_text = !buffer.filled().trim_ascii().is_empty();
            meter.in_head.update(|was| (was || is_text) && !meter.is_multiplexed.get());
        }
        outcome
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Metered<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let outcome = Pin::new(&mut self.stream).poll_write(cx, bytes);
        self.meter.wrote(&outcome);
        outcome
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        parts: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        if parts.iter().map(|part| part.len()).sum::<usize>() <= JOINED {
            let mut joined = Cursor::new([0; JOINED]);
            let len = joined.write_vectored(parts)?;
            return self.poll_write(cx, &joined.get_ref()[..len]);
        }
        let outcome = Pin::new(&mut self.stream).poll_write_vectored(cx, parts);
        self.meter.wrote(&outcome);
        outcome
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
