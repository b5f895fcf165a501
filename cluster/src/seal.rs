//! Encrypting and authenticating all that goes to NATS.

use aws_lc_rs::aead::{AES_256_GCM, Aad, NONCE_LEN, Nonce, RandomizedNonceKey};
use aws_lc_rs::hmac::{self, HMAC_SHA256};
use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// What is sealed for one *place* opens there alone, so no message can be passed off as another.
pub(crate) struct Seal {
    key: RandomizedNonceKey,
    /// Tells cluster keys apart, and gives none away.
    pub fingerprint: String,
}

impl Seal {
    pub fn new(cluster_key: &[u8]) -> Self {
        let root = hmac::Key::new(HMAC_SHA256, cluster_key);
        let derive = |purpose: &str| hmac::sign(&root, purpose.as_bytes());
        let key = RandomizedNonceKey::new(&AES_256_GCM, derive("tactus control seal").as_ref());
        Self {
            key: key.expect("SHA-256 gives as many bytes as AES-256 takes"),
            fingerprint: hex::encode(&derive("tactus control fingerprint").as_ref()[..8]),
        }
    }

    pub fn seal_bytes(&self, place: &[u8], mut bytes: Vec<u8>) -> Bytes {
        let nonce = self.key.seal_in_place_append_tag(Aad::from(place), &mut bytes);
        bytes.extend(nonce.expect("no message is near the limit of GCM").as_ref());
        bytes.into()
    }

    pub fn open_bytes(&self, place: &[u8], sealed: &[u8]) -> Option<Vec<u8>> {
        let (bytes, nonce) = sealed.split_last_chunk::<NONCE_LEN>()?;
        let mut bytes = bytes.to_vec();
        let opened = self.key.open_in_place(Nonce::from(nonce), Aad::from(place), &mut bytes);
        let len = opened.ok()?.len();
        bytes.truncate(len);
        Some(bytes)
    }

    pub fn seal(&self, place: &[u8], value: &impl Serialize) -> Bytes {
        self.seal_bytes(place, serde_json::to_vec(value).expect("every key is a string"))
    }

    pub fn open<T: DeserializeOwned>(&self, place: &[u8], sealed: &[u8]) -> Option<T> {
        serde_json::from_slice(&self.open_bytes(place, sealed)?).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_opens_only_whole_in_its_place_and_with_its_key() {
        let (seal, other) = (Seal::new(&[1; 32]), Seal::new(&[2; 32]));
        let sealed = seal.seal(b"here", &"sesame");
        assert_eq!(seal.open::<String>(b"here", &sealed).unwrap(), "sesame");
        assert_ne!(seal.seal(b"here", &"sesame"), sealed);
        assert_eq!(seal.open_bytes(b"there", &sealed), None);
        assert_eq!(other.open_bytes(b"here", &sealed), None);
        for at in 0..sealed.len() {
            let mut changed = sealed.to_vec();
            changed[at] ^= 1;
            assert_eq!(seal.open_bytes(b"here", &changed), None);
            assert_eq!(seal.open_bytes(b"here", &sealed[..at]), None);
        }
    }
}
