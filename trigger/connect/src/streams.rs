//! Redis Streams and Kafka, as triggers and as sinks, by the carriers that `via` uses.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use tactus_host::Heirs;
use tactus_model::{Endpoint, Protocol};
use tactus_mom::backend::Stored;
use tactus_trigger::Workflow;
use tactus_via::{Carrier, Handed};
use tokio::time::sleep;

use crate::intake::{Intake, Message};
use crate::sinks::Outlet;
use crate::{Access, Result, Surroundings, text};

const FETCH: usize = 64;
/// How often a server is asked whether it is there.
const LOOK_EVERY: Duration = Duration::from_secs(5);

pub(crate) struct Stream {
    carrier: Arc<dyn Carrier>,
    topic: String,
}

impl Stream {
    pub fn open(
        Endpoint { protocol, url, topic, .. }: &Endpoint,
        access: Access,
        surroundings: &Surroundings,
    ) -> Self {
        let (url, node, schedule) = (
            url.clone(),
            format!("tactus-{}{}", surroundings.realm, surroundings.node),
            surroundings.schedule.clone(),
        );
        // A reservation is one thread's. Where the kernel refuses, the thread works as an ordinary one.
        let first =
            move || drop(schedule.policy.priority().map(|_| schedule.apply(None, Heirs::Inherit)));
        let carrier = match protocol {
            Protocol::Redis => tactus_via::open_redis(url, access.login, node, first),
            _ => tactus_via::open_kafka(url, node, first),
        };
        Self { carrier, topic: topic.clone() }
    }
}

impl Outlet for Stream {
    async fn send(&mut self, events: &[Stored]) -> Result {
        let sent = events.iter().map(|event| self.carrier.publish(&self.topic, event.body.clone()));
        try_join_all(sent).await.map(drop).map_err(text)
    }
}

pub(crate) async fn listen<W: Workflow>(
    intake: &Rc<Intake<W>>,
    endpoint: &Endpoint,
    group: &str,
) -> Result {
    let Stream { carrier, topic } =
        Stream::open(endpoint, intake.duty.access.clone(), &intake.duty.surroundings);
    let mut consumer = carrier.consume(&topic, group);
    // The carrier reconnects by itself, so this is only for the log.
    let watch = async {
        loop {
            intake.set_health(carrier.prepare(&topic).await.map_err(text));
            sleep(LOOK_EVERY).await;
        }
    };
    let read = async {
        loop {
            for Handed { event, notes, ack } in consumer.next(FETCH).await.map_err(text)? {
                let message = Message { ack: Some(Box::new(|| ack.done())), ..Message::new(event) };
                let message =
                    notes.iter().fold(message, |message, (key, value)| message.with(key, value));
                intake.offer(message.with("topic", topic.as_bytes())).await;
            }
        }
    };
    let heard = intake
        .until_stopped(async {
            tokio::select! { never = watch => never, failed = read => failed }
        })
        .await;
    intake.settle().await;
    heard.and(consumer.leave().await.map_err(text))
}
