//! The event as a handler sees it, the same on both ABIs.

use std::borrow::Cow;
use std::{error, fmt, io};

use crate::abi;

/// A body of bytes and string attributes, and the place for the handler's answer.
///
/// The output is whichever came last of writing to an [`Output`], [`edit`](Self::edit) and
/// [`forward`](Self::forward). With none of them, it is empty.
pub struct Event(pub(crate) abi::Call);

impl Event {
    /// The body of the event.
    pub fn input(&self) -> &[u8] {
        self.0.input()
    }

    /// In a join, the output of the branch that starts at the stage `name`, as it is and not as
    /// JSON. A shared library reads it in place. A branch that was dropped has none.
    pub fn part(&self, name: &str) -> Option<Cow<'_, [u8]>> {
        self.0.part(name).map(Cow::from)
    }

    /// The output buffer, which starts empty. Every call gives the same buffer.
    pub fn output(&mut self) -> Output<'_> {
        Output(self.0.buffer())
    }

    /// The input and the output buffer at once, to fill one from the other with no copy between.
    ///
    /// ```
    /// # use tactus_sdk::{Event, Result};
    /// fn reverse(event: &mut Event) -> Result {
    ///     let (input, mut output) = event.split();
    ///     for (to, from) in output.resize(input.len())?.iter_mut().zip(input.iter().rev()) {
    ///         *to = *from;
    ///     }
    ///     Ok(())
    /// }
    /// ```
    pub fn split(&mut self) -> (&[u8], Output<'_>) {
        let (input, buffer) = self.0.split();
        (input, Output(buffer))
    }

    /// Makes the input, writable, the output. Views of the input end here, as it may be the same
    /// memory:
    ///
    /// ```compile_fail,E0502
    /// # fn handle(event: &mut tactus_sdk::Event) {
    /// let before = event.input();
    /// event.edit().copy_from_slice(before);
    /// # }
    /// ```
    pub fn edit(&mut self) -> &mut [u8] {
        self.0.edit()
    }

    /// Makes the input the output, without reading it.
    pub fn forward(&mut self) {
        self.0.forward();
    }

    /// An attribute, if the event has it.
    pub fn get(&self, key: &str) -> Option<String> {
        self.0.get(key)
    }

    /// Sets an attribute for this stage, the later ones and the reply. A key is made of letters,
    /// digits and `._-`.
    pub fn set(&self, key: &str, value: &str) {
        self.0.set(key, value);
    }
}

/// The output buffer of an [`Event`]: [`resize`](Self::resize) it and fill it in place, or append
/// to it with [`io::Write`].
pub struct Output<'event>(abi::Buffer<'event>);

impl Output<'_> {
    /// Makes the buffer `len` bytes long and returns all of it. Old bytes stay; new ones are zero.
    ///
    /// The buffer may move, so the slice from an earlier call ends here:
    ///
    /// ```compile_fail,E0499
    /// # fn handle(mut output: tactus_sdk::Output) -> tactus_sdk::Result {
    /// let small = output.resize(1)?;
    /// output.resize(4096)?;
    /// small[0] = 1;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// If `len` is past the workflow's `max_body`. The buffer is then as it was.
    pub fn resize(&mut self, len: usize) -> Result<&mut [u8], TooLarge> {
        self.0.resize(len).ok_or(TooLarge { len })
    }
}

impl io::Write for Output<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let start = self.0.len();
        let buffer = self.resize(start + bytes.len()).map_err(io::Error::other)?;
        buffer[start..].copy_from_slice(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The output would be longer than the workflow's `max_body`, or than there is memory for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TooLarge {
    len: usize,
}

impl fmt::Display for TooLarge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "no room for an output of {} bytes; see max_body", self.len)
    }
}

impl error::Error for TooLarge {}
