//! The task that takes a workflow's stored runs from the backend, as fast as its workers take them.

use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use tactus_engine::Submission;
use tactus_model::{Member, Problem, attributes, show_size};
use tactus_mom::Key;
use tactus_mom::backend::{Backend, Handout, Subscription};
use tactus_trigger::{Versions, Workflow};
use tokio::sync::watch;

use tokio::time::sleep;

use crate::deployment::Deployment;

/// How long to wait for bytes of the arena.
const PAUSE: Duration = Duration::from_millis(5);

/// Feeds `versions` while the node called `node` is not draining, until the backend closes.
pub(crate) fn feed_unless_draining(
    versions: Rc<Versions<Deployment>>,
    backend: Arc<dyn Backend>,
    mut members: watch::Receiver<Arc<[Member]>>,
    node: String,
) -> impl Future<Output = ()> {
    let is_draining = move |all: &[Member]| all.iter().any(|one| one.name == node && one.draining);
    let subscribe = move || {
        let subscription = backend.subscribe(&versions.stable().plan().name);
        Feeder { versions: versions.clone(), ahead: VecDeque::new(), subscription }
    };
    // At once, so that it has its place before whatever the reconciler does next.
    let mut first = (!is_draining(&members.borrow())).then(&subscribe);
    async move {
        while members.wait_for(|all| !is_draining(all)).await.is_ok() {
            tokio::select! {
                () = first.take().unwrap_or_else(&subscribe).run() => return,
                _ = members.wait_for(|all| is_draining(all)) => {}
            }
        }
    }
}

/// Dropping it gives back every run that has not begun, before the next subscriber gets any.
struct Feeder {
    versions: Rc<Versions<Deployment>>,
    ahead: VecDeque<Handout>,
    subscription: Box<dyn Subscription>,
}

impl Feeder {
    /// Until the backend closes.
    async fn run(mut self) {
        loop {
            tokio::select! {
                biased;
                Ok(()) = self.subscription.recall() => {}
                () = self.feed_all() => return,
            }
            // Another node may have them by now.
            self.ahead.clear();
            self.versions.all().for_each(|version| version.return_stored());
        }
    }

    async fn feed_all(&mut self) {
        while let Ok(handouts) = self.subscription.next().await {
            self.ahead = handouts.into();
            while let Some(handout) = self.ahead.pop_front() {
                let key = attributes::get(&handout.event.attributes, attributes::KEY.as_bytes())
                    .map(Key::new);
                let (stable, picked) = (self.versions.stable(), self.versions.pick(key));
                // A canary that is stuck must not hold up the runs behind its own.
                let is_canary = !Rc::ptr_eq(picked, stable);
                let version =
                    if is_canary && key.is_none() && !picked.is_hungry() { stable } else { picked };
                version.room_for_stored(is_canary && key.is_some()).await;
                feed(version, handout, key).await;
            }
        }
    }
}

impl Drop for Feeder {
    fn drop(&mut self) {
        self.versions.all().for_each(|version| version.return_stored());
    }
}

async fn feed(version: &Deployment, handout: Handout, key: Option<Key>) {
    if let Some(sink) =
        attributes::get(&handout.event.attributes.clone(), attributes::SINK.as_bytes())
    {
        return version.redeliver(sink, handout);
    }
    let limit = version.plan().max_body.min(version.admission().class_bytes());
    if handout.event.body.len() > limit {
        let detail = format!(
            "the body is larger than the workflow now allows, which is {}",
            show_size(limit)
        );
        return handout
            .receipt
            .finish(None, Err(Problem::new(StatusCode::PAYLOAD_TOO_LARGE, detail)));
    }
    let event = loop {
        match version.admission().take(&handout.event.attributes, &handout.event.body).await {
            Ok(event) => break event,
            Err(_) => sleep(PAUSE).await,
        }
    };
    version.resume(handout, Submission { event, deadline: None, key, due: None });
}
