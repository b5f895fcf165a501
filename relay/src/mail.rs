//! What comes in from other nodes, over a channel or through a backend.

use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use tactus_link::Payload;
use tactus_model::Wish;

use crate::cargo::{Cargo, Outgoing};
use crate::note::{Address, Job, Note, Refusal};
use crate::pier::Pier;
use crate::port::Port;
use crate::via::Held;

/// Where a frame came from.
pub enum Source {
    /// This peer of this port.
    Peer(Rc<Port>, SocketAddr),
    /// A backend, which waits to hear that it has been dealt with.
    Backend(Held),
}

/// A frame that has been read.
pub struct Mail {
    /// The id of the version that it is about.
    pub version: u64,
    pub(crate) note: Note,
    pub(crate) cargo: Cargo,
    pub(crate) source: Source,
}

impl Mail {
    /// Unless it is no frame of ours, which is then thrown away.
    pub fn open(head: Bytes, payload: Payload, source: Source) -> Option<Self> {
        let Some((version, note, cargo)) = Cargo::open(head, payload) else {
            source.finish();
            return None;
        };
        Some(Self { version, note, cargo, source })
    }

    /// The id of the version that a frame with this head is about.
    pub fn version_of(head: &[u8]) -> Option<u64> {
        postcard::take_from_bytes(head).ok().map(|(version, _)| version)
    }

    /// Lets its body stay where it is, if it landed on `pier`.
    pub fn moor(&mut self, pier: &mut Pier) {
        self.cargo.moor(pier);
    }

    /// Whether it brings a stage to run. All other mail is about one that was sent or taken before.
    pub fn is_job(&self) -> bool {
        matches!(self.note, Note::Job(_))
    }

    /// Deals with mail that no relay wants.
    pub fn bounce(self) {
        let Self { version, note, cargo, source } = self;
        let Note::Job(job) = note else { return source.finish() };
        let why = Refusal::Unable("it does not serve this version".into());
        source.decline((version, Wish::default()), job, cargo, why);
    }
}

impl Source {
    pub(crate) fn peer(&self) -> Option<SocketAddr> {
        let Self::Peer(_, peer) = self else { return None };
        Some(*peer)
    }

    /// For a frame that leads to no other.
    pub(crate) fn finish(self) {
        if let Self::Backend(held) = self {
            held.acknowledge();
        }
    }

    /// Gives a job back to its origin, and tells its sender why.
    pub(crate) fn decline(
        self,
        (version, wish): (u64, Wish),
        job: Job,
        cargo: Cargo,
        why: Refusal,
    ) {
        let (errand, origin, mut frame) = (job.errand, job.origin.clone(), Outgoing::default());
        if let Self::Peer(port, sender) = &self {
            let left = Note::Left { errand, load: Err(why), delay: Duration::ZERO };
            port.send(*sender, wish, frame.begin(version, &left));
        }
        let (answer, has_event) = job.decline();
        frame.begin(version, &Note::Answer(answer));
        frame.parts.extend(has_event.then(|| cargo.into_bytes()));
        match (self, origin) {
            (Self::Peer(port, _), Address::Peer(origin)) => port.send(origin, wish, &mut frame),
            (Self::Backend(held), Address::Topic(origin)) => held.pass_on(&origin, &mut frame),
            (source, _) => source.finish(),
        }
    }
}
