//! Keeps a handler's state from `init` to `stop`, and turns its errors and panics into statuses.

use std::any::Any;
use std::fmt::Display;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::{Event, abi};

const SUCCESS: i32 = 0;
const FAILURE: i32 = 1;

/// The state of one handler. Its type is erased because a `static` must name its type, and
/// `handler!` knows only the function that returns it.
#[derive(Default)]
pub struct Lifecycle(Mutex<Option<Box<dyn Any + Send>>>);

impl Lifecycle {
    /// A handler that has not started.
    pub const fn new() -> Self {
        Self(Mutex::new(None))
    }

    /// The body of `tactus_init`.
    pub fn init<S: Any + Send, E: Display>(&self, init: impl FnOnce() -> Result<S, E>) -> i32 {
        abi::report_panics();
        let started = contain(|| {
            *self.slot() = Some(Box::new(init().map_err(describe)?));
            Ok(())
        });
        status(started, abi::log)
    }

    /// The body of `tactus_handle`.
    pub fn handle<S: Any + Send, E: Display, F: Display>(
        &self,
        init: impl FnOnce() -> Result<S, E>,
        handle: impl FnOnce(&mut S, &mut Event) -> Result<(), F>,
        event: &mut Event,
    ) -> i32 {
        let handled = contain(|| {
            // The state is out of its slot during the call, so a panic takes it along.
            let mut state = match self.take() {
                Some(state) => state,
                None => Box::new(init().map_err(describe)?),
            };
            let handled = handle(&mut state, event).map_err(describe);
            *self.slot() = Some(state);
            handled
        });
        status(handled, |message| event.0.fail(message))
    }

    /// The body of `tactus_stop`. `_init` only tells the compiler what `S` is.
    pub fn stop<S: Any, E>(&self, _init: impl FnOnce() -> Result<S, E>, stop: impl FnOnce(S)) {
        if let Some(state) = self.take() {
            // The panic hook has logged any panic, and there is no run left to fail.
            let _ = panic::catch_unwind(AssertUnwindSafe(|| stop(*state)));
        }
    }

    fn take<S: Any>(&self) -> Option<Box<S>> {
        self.slot().take()?.downcast().ok()
    }

    fn slot(&self) -> MutexGuard<'_, Option<Box<dyn Any + Send>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Stops a panic short of the ABI, where it would abort the worker.
fn contain(call: impl FnOnce() -> Result<(), String>) -> Result<(), String> {
    panic::catch_unwind(AssertUnwindSafe(call)).unwrap_or_else(|panic| Err(describe_panic(&*panic)))
}

fn status(result: Result<(), String>, report: impl FnOnce(&str)) -> i32 {
    match result {
        Ok(()) => SUCCESS,
        Err(message) => {
            report(&message);
            FAILURE
        }
    }
}

/// Uses the alternate form, in which error types such as anyhow's include their causes.
fn describe(error: impl Display) -> String {
    format!("{error:#}")
}

pub(crate) fn describe_panic(payload: &(dyn Any + Send)) -> String {
    let literal = payload.downcast_ref::<&str>().copied();
    let formatted = payload.downcast_ref::<String>().map(String::as_str);
    match literal.or(formatted) {
        Some(message) => format!("panicked: {message}"),
        None => "panicked".to_owned(),
    }
}
