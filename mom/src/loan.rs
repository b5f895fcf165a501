//! Letting another thread read a buffer, which only its own loop may free.

use bytes::Bytes;
use tactus_shm::{Buffer, View};
use tokio::sync::oneshot;

/// Up to this size a copy is cheaper than a loan.
const SMALL: usize = 16 << 10;

struct Loan {
    view: View,
    /// Dropping it lets the loop free the buffer.
    _receipt: oneshot::Sender<()>,
}

impl AsRef<[u8]> for Loan {
    fn as_ref(&self) -> &[u8] {
        self.view.as_ref()
    }
}

/// A buffer's bytes, for any thread and for as long as it likes. Call it on the loop.
pub fn lend(buffer: Buffer) -> Bytes {
    if buffer.len() <= SMALL {
        return Bytes::copy_from_slice(&buffer);
    }
    lend_in_place(buffer)
}

/// The same, and never a copy.
pub fn lend_in_place(buffer: Buffer) -> Bytes {
    lend_with(buffer.view(), buffer)
}

/// The same for a view, whose buffer lasts as long as `owner`.
pub fn lend_with(view: View, owner: impl Sized + 'static) -> Bytes {
    let (_receipt, returned) = oneshot::channel();
    tokio::task::spawn_local(async move {
        let _ = returned.await;
        drop(owner);
    });
    Bytes::from_owner(Loan { view, _receipt })
}
