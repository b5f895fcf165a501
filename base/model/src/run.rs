//! The public name of a run.

use std::fmt;

/// 128 random bits, as 32 hex digits.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct RunId([u8; 32]);

impl RunId {
    /// The id that `random` spells.
    pub fn new(random: [u8; 16]) -> Self {
        let mut digits = [0; 32];
        hex::encode_to_slice(random, &mut digits).expect("two digits for each byte");
        Self(digits)
    }

    /// Its digits.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}

impl fmt::Display for RunId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&String::from_utf8_lossy(&self.0))
    }
}
