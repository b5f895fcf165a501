//! Tactus handlers in safe Rust.
//!
//! One `cdylib` builds as a shared library, for a `dlf` stage, and for `wasm32-wasip1` or
//! `wasm32-unknown-unknown`, for a `wasm` stage. [`handler!`] exports a function that takes an
//! [`Event`]:
//!
//! ```
//! use tactus_sdk::{Event, Result};
//!
//! tactus_sdk::handler!(shout);
//!
//! fn shout(event: &mut Event) -> Result {
//!     if event.input().is_empty() {
//!         return Err("there is nothing to shout".into());
//!     }
//!     event.edit().make_ascii_uppercase();
//!     event.set("content-type", "text/plain");
//!     Ok(())
//! }
//! ```

#[allow(unsafe_code)]
#[cfg_attr(target_family = "wasm", path = "abi/wasm.rs")]
#[cfg_attr(not(target_family = "wasm"), path = "abi/native.rs")]
mod abi;
mod event;
mod lifecycle;

pub use event::{Event, Output, TooLarge};

/// Any error, so that `?` works on all of them. A handler may return any other type that
/// implements [`Display`](std::fmt::Display) instead.
pub type Error = Box<dyn std::error::Error + Send + Sync>;

/// What handlers and `init` hooks usually return.
pub type Result<T = (), E = Error> = std::result::Result<T, E>;

/// Exports a handler, and the hooks that go with it. Use it once in a crate.
///
/// | Form | Signatures |
/// |---|---|
/// | `handler!(handle)` | `handle(&mut Event) -> Result` |
/// | `handler!(handle, init = init)` | `init() -> Result<S>`, `handle(&mut S, &mut Event) -> Result` |
/// | `handler!(handle, init = init, stop = stop)` | also `stop(S)` |
///
/// Each worker calls `init` before any traffic; an error goes to the log and fails the deploy.
/// When the worker exits in order, the state goes to `stop`, or is dropped if there is none.
///
/// An error or a panic in `handle` fails the run with its message. A panic may leave the state
/// half changed, so the next event gets a new one from `init`.
///
/// ```
/// use std::io::Write;
/// use tactus_sdk::{Event, Result};
///
/// tactus_sdk::handler!(count, init = start, stop = report);
///
/// fn start() -> Result<usize> {
///     Ok(0)
/// }
///
/// fn count(bytes: &mut usize, event: &mut Event) -> Result {
///     *bytes += event.input().len();
///     writeln!(event.output(), "{bytes} bytes so far")?;
///     Ok(())
/// }
///
/// fn report(bytes: usize) {
///     eprintln!("{bytes} bytes in all");
/// }
/// ```
#[macro_export]
macro_rules! handler {
    ($handle:expr $(,)?) => {
        $crate::handler!(
            |_: &mut (), event: &mut $crate::Event| $handle(event),
            init = || $crate::Result::<()>::Ok(()),
        );
    };
    ($handle:expr, init = $init:expr $(,)?) => {
        $crate::handler!($handle, init = $init, stop = ::core::mem::drop);
    };
    ($handle:expr, init = $init:expr, stop = $stop:expr $(,)?) => {
        const _: () = {
            static TACTUS_LIFECYCLE: $crate::__private::Lifecycle =
                $crate::__private::Lifecycle::new();

            #[unsafe(no_mangle)]
            extern "C" fn tactus_init() -> i32 {
                TACTUS_LIFECYCLE.init($init)
            }

            $crate::__export_handle!(|event| TACTUS_LIFECYCLE.handle($init, $handle, event));

            #[unsafe(no_mangle)]
            extern "C" fn tactus_stop() {
                TACTUS_LIFECYCLE.stop($init, $stop)
            }
        };
    };
}

/// What [`handler!`] expands to. Not part of the interface.
#[doc(hidden)]
pub mod __private {
    pub use crate::abi::enter;
    pub use crate::lifecycle::Lifecycle;
}
