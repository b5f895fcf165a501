//! The one secret of a cluster, and the keys that the link derives from it.

use std::fmt;

use aws_lc_rs::{constant_time, hkdf, hmac};
use quinn_proto::{ConnectionId, ConnectionIdGenerator, RandomConnectionIdGenerator};

const SHORTEST: usize = 32;

/// The secret that every node of a cluster holds.
#[derive(Clone)]
pub struct ClusterKey(hkdf::Prk);

/// A cluster key had too few bytes.
#[derive(Debug, thiserror::Error)]
#[error("a cluster key needs {SHORTEST} or more random bytes, and this one has {0}")]
pub struct ShortKey(usize);

impl ClusterKey {
    /// From 32 or more random bytes.
    pub fn new(secret: &[u8]) -> Result<Self, ShortKey> {
        if secret.len() < SHORTEST {
            return Err(ShortKey(secret.len()));
        }
        // A process's first random byte takes tens of milliseconds, which are better spent here than on a real-time loop.
        let _ = aws_lc_rs::rand::fill(&mut [0]);
        Ok(Self(hkdf::Salt::new(hkdf::HKDF_SHA256, b"tactus link").extract(secret)))
    }

    /// A key for one purpose, which tells nothing of those for others.
    pub fn derive(&self, purpose: &str) -> [u8; 32] {
        let mut key = [0; 32];
        let filled = self
            .0
            .expand(&[purpose.as_bytes()], hkdf::HKDF_SHA256)
            .and_then(|okm| okm.fill(&mut key));
        filled.expect("SHA-256 gives 32 bytes");
        key
    }

    pub(crate) fn mac(&self, purpose: &str) -> hmac::Key {
        hmac::Key::new(hmac::HMAC_SHA256, &self.derive(purpose))
    }
}

impl fmt::Debug for ClusterKey {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("ClusterKey(..)")
    }
}

/// Signs the connection id that a dial begins with, so that a stranger gets no answer and costs no handshake.
/// A knock can be overheard and replayed: it is TLS that admits a peer.
#[derive(Clone)]
pub(crate) struct Knock(hmac::Key);

impl Knock {
    const NONCE: usize = 8;
    const TAG: usize = 12;

    pub fn new(key: &ClusterKey) -> Self {
        Self(key.mac("knock"))
    }

    pub fn make(&self) -> ConnectionId {
        self.sign(&RandomConnectionIdGenerator::new(Self::NONCE).generate_cid())
    }

    pub fn is_right(&self, id: &ConnectionId) -> bool {
        id.get(..Self::NONCE).is_some_and(|nonce| {
            constant_time::verify_slices_are_equal(&self.sign(nonce), id).is_ok()
        })
    }

    fn sign(&self, nonce: &[u8]) -> ConnectionId {
        ConnectionId::new(&[nonce, &hmac::sign(&self.0, nonce).as_ref()[..Self::TAG]].concat())
    }
}
