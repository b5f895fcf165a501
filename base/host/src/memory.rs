//! Keeping page faults off a real-time thread's path.

use std::hint::black_box;

const STACK_RESERVE: usize = 128 << 10;

/// Touches the next part of the calling thread's stack, and locks it if the limit allows.
#[inline(never)]
#[expect(unsafe_code, reason = "mlock takes a raw range")]
pub fn lock_stack() {
    let mut reserve = [0u8; STACK_RESERVE];
    let reserve = black_box(&mut reserve);
    // SAFETY: the range is this frame's own, and locking changes none of its bytes.
    let _ = unsafe { rustix::mm::mlock(reserve.as_mut_ptr().cast(), reserve.len()) };
}
