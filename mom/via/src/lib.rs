//! The servers that `via` sends a workflow's hops through, behind one interface.
//!
//! Each carrier has a thread, on which `outbox` batches what is published and `membership` keeps
//! track of what is held. A kind of server adds only the few calls of `server`.

mod client;
mod kafka;
mod membership;
mod nats;
mod outbox;
mod redis;
mod server;

use std::sync::Arc;

use bytes::Bytes;
use tactus_model::Via;
pub use tactus_mom::backend::Answer;

/// Needs no server to be up, and reconnects by itself. If the settings are of no use, every call
/// says why. The carrier's thread has the caller's scheduling policy.
pub fn open(settings: &Via, node: &str) -> Arc<dyn Carrier> {
    let node = node.to_owned();
    match settings.clone() {
        Via::Nats(nats) => {
            client::start(Owner::Tactus, async move || nats::JetStream::open(&nats, &node).await)
        }
        Via::Redis { url } => client::start(Owner::Tactus, async move || {
            redis::Redis::open(&url, None, node, Owner::Tactus)
        }),
        Via::Kafka { url } => client::start(Owner::Tactus, async move || {
            kafka::Kafka::open(&url, &node, Owner::Tactus)
        }),
    }
}

/// The same for the streams of other programs on Redis. `login` is `user:password` or a password.
/// The carrier's thread calls `first` first.
pub fn open_redis(
    url: String,
    login: Option<String>,
    node: String,
    first: impl FnOnce() + Send + 'static,
) -> Arc<dyn Carrier> {
    client::start(Owner::Others, async move || {
        first();
        redis::Redis::open(&url, login.as_deref(), node, Owner::Others)
    })
}

/// And for their topics on Kafka.
pub fn open_kafka(
    url: String,
    node: String,
    first: impl FnOnce() + Send + 'static,
) -> Arc<dyn Carrier> {
    client::start(Owner::Others, async move || {
        first();
        kafka::Kafka::open(&url, &node, Owner::Others)
    })
}

/// Whose a carrier's topics are. Those of others have any name, and are never trimmed.
#[derive(Clone, Copy, PartialEq)]
enum Owner {
    Tactus,
    Others,
}

/// A server that keeps events until they are acknowledged. No call blocks: a loop of any class may
/// make it.
pub trait Carrier: Send + Sync {
    /// Answers once the server has stored the event, or with 503 and the cause. Makes the topic if
    /// need be. An event that comes before a group's first member waits for it.
    ///
    /// After a 503 it may have been stored all the same, and one that was sent just as a connection
    /// broke may be stored twice. An event that is too large for this kind of server gets 413.
    fn publish(&self, topic: &str, event: Bytes) -> Answer<()>;

    /// Joins a group, until the consumer is dropped. Every group gets each event, and one member of
    /// a group does.
    fn consume(&self, topic: &str, group: &str) -> Box<dyn Consumer>;

    /// Answers once the server does and the topic exists, or says why not.
    fn prepare(&self, topic: &str) -> Answer<()>;
}

/// A member of a group.
pub trait Consumer: Send {
    /// Up to `most` events, once there is any. It outlasts a server's restart, and fails only for
    /// a name or a setting that can never work. Dropping the answer loses no event.
    fn next(&mut self, most: usize) -> Answer<Vec<Handed>>;

    /// The same as dropping it, but answers once no [`Ack`] is left and the server has heard what
    /// became of each, or has had a few seconds to. A process that ends sooner has events repeated.
    fn leave(self: Box<Self>) -> Answer<()>;
}

/// An event that a consumer is to deal with.
pub struct Handed {
    /// What was published.
    pub event: Bytes,
    /// What the server keeps beside it, as an event's attributes.
    pub notes: Vec<(String, Bytes)>,
    /// How to say that it has been dealt with.
    pub ack: Box<dyn Ack>,
}

/// While this is held, however long, its event is not handed out again. Dropping it, or the death
/// of the process, has the event handed out again within seconds.
pub trait Ack: Send {
    /// The group is done with the event.
    fn done(self: Box<Self>);
}
