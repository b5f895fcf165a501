//! What the cases do with a carrier.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tactus_model::Via;
use tactus_via::{Carrier, Consumer, Handed};
use tokio::time::{sleep, timeout};

/// More than any server's lease.
pub const LONG: Duration = Duration::from_secs(8);

/// Where a server is.
pub struct Site(pub Via);

/// A node of its own, on one topic.
pub struct Node {
    pub carrier: Arc<dyn Carrier>,
    topic: String,
}

impl Site {
    /// With the topic ready, however slow a server that has just started is.
    pub async fn node(&self, topic: &str) -> Node {
        let carrier = tactus_via::open(&self.0, "test");
        let prepare =
            async || carrier.prepare(topic).await.map_err(|why| eprintln!("{why}")).is_ok();
        until("the topic is ready", prepare).await;
        Node { carrier, topic: topic.into() }
    }
}

impl Node {
    /// Asks for them all before it waits for any.
    pub async fn publish(&self, numbers: impl IntoIterator<Item = u32>) {
        let publish = |number: u32| self.carrier.publish(&self.topic, number.to_string().into());
        for answer in numbers.into_iter().map(publish).collect::<Vec<_>>() {
            answer.await.unwrap();
        }
    }

    pub fn join(&self, group: &str) -> Box<dyn Consumer> {
        self.carrier.consume(&self.topic, group)
    }
}

#[track_caller]
pub fn soon<T>(work: impl Future<Output = T>) -> impl Future<Output = T> {
    let caller = std::panic::Location::caller();
    let work = timeout(Duration::from_secs(60), work);
    async move { work.await.unwrap_or_else(|_| panic!("gave up waiting at {caller}")) }
}

pub async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let wait = async {
        while !holds().await {
            sleep(Duration::from_millis(50)).await;
        }
    };
    timeout(Duration::from_secs(60), wait).await.unwrap_or_else(|_| panic!("never: {what}"));
}

/// Exactly so many, in the order that they came.
#[track_caller]
pub fn take(consumer: &mut Box<dyn Consumer>, count: usize) -> impl Future<Output = Vec<Handed>> {
    soon(async move {
        let mut all = Vec::new();
        while all.len() < count {
            let most = count - all.len();
            let some = consumer.next(most).await.unwrap();
            assert!((1..=most).contains(&some.len()));
            all.extend(some);
        }
        all
    })
}

pub fn number(event: &Bytes) -> u32 {
    str::from_utf8(event).unwrap().parse().unwrap()
}

/// Acknowledges them, and returns their numbers.
pub fn finish(events: impl IntoIterator<Item = Handed>) -> Vec<u32> {
    let finish = |Handed { event, ack, .. }| {
        ack.done();
        number(&event)
    };
    events.into_iter().map(finish).collect()
}

pub fn sorted(mut numbers: Vec<u32>) -> Vec<u32> {
    numbers.sort_unstable();
    numbers
}

pub async fn gets_nothing(consumer: &mut Box<dyn Consumer>, time: Duration) {
    if let Ok(events) = timeout(time, consumer.next(100)).await {
        panic!("{:?} came again", finish(events.unwrap()));
    }
}
