//! How each end of a connection proves that it has the cluster's secret, without showing it.
//!
//! The dialler knocks with a nonce, the other end answers with its own, and the dialler's first message signs that.
//! A knock can be replayed, and the other two cannot.

use hmac::{Hmac, KeyInit, Mac};
use rustix::rand::{GetRandomFlags, getrandom};
use sha2::Sha256;

use crate::verbs::Greeting;

/// A greeting is the port that its sender listens on and a nonce, and then their signature.
const SIGNED: usize = 24;

pub struct Secret(Hmac<Sha256>);

impl Secret {
    pub fn new(secret: &[u8; 32]) -> Self {
        Self(Hmac::new_from_slice(secret).expect("any length will do"))
    }

    /// What is signed differs in length from step to step, so no signature serves for another.
    fn signer(&self, before: &[&Greeting], own: &[u8]) -> Hmac<Sha256> {
        before.iter().fold(self.0.clone(), |signer, it| signer.chain_update(it)).chain_update(own)
    }

    /// A knock, or else the answer to that.
    pub fn greeting(&self, port: u16, knock: Option<&Greeting>) -> Greeting {
        let mut greeting = [0; _];
        let (own, signature) = greeting.split_at_mut(SIGNED);
        own[..2].copy_from_slice(&port.to_be_bytes());
        getrandom(&mut own[2..], GetRandomFlags::empty()).expect("the kernel has random bytes");
        signature.copy_from_slice(
            &self.signer(knock.as_slice(), own).finalize().as_bytes()[..signature.len()],
        );
        greeting
    }

    /// The port in a greeting, if that is genuine.
    pub fn check(&self, greeting: &Greeting, knock: Option<&Greeting>) -> Option<u16> {
        let (own, signature) = greeting.split_at(SIGNED);
        let is_genuine =
            self.signer(knock.as_slice(), own).verify_truncated_left(signature).is_ok();
        is_genuine.then(|| u16::from_be_bytes([own[0], own[1]]))
    }

    pub fn proof(&self, knock: &Greeting, answer: &Greeting) -> Vec<u8> {
        self.signer(&[knock, answer], &[]).finalize().as_bytes().to_vec()
    }

    pub fn is_proof(&self, knock: &Greeting, answer: &Greeting, proof: &[u8]) -> bool {
        self.signer(&[knock, answer], &[]).verify_slice(proof).is_ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neither_another_secret_nor_a_replay_gets_in() {
        let (ours, theirs) = (Secret::new(&[1; 32]), Secret::new(&[2; 32]));
        let knock = ours.greeting(7400, None);
        let answer = ours.greeting(7401, Some(&knock));
        let proof = ours.proof(&knock, &answer);
        assert_eq!(
            (ours.check(&knock, None), ours.check(&answer, Some(&knock))),
            (Some(7400), Some(7401))
        );
        assert!(ours.is_proof(&knock, &answer, &proof));

        assert_eq!((theirs.check(&knock, None), theirs.check(&answer, Some(&knock))), (None, None));
        assert_eq!(ours.check(&answer, Some(&ours.greeting(7400, None))), None);
        assert!(!ours.is_proof(&knock, &ours.greeting(7401, Some(&knock)), &proof));
    }
}
