//! Keeping a loop's triggers running: through deploys, through outages, and on the right node.

use std::cell::RefCell;
use std::collections::HashMap;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::join_all;

use tactus_model::{Member, Protocol, Source, Trigger};
use tactus_trigger::{Versions, Workflow};
use tokio::net::UdpSocket;
use tokio::sync::{oneshot, watch};
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::sleep;

use crate::intake::{Current, Intake, Message};
use crate::{
    Access, Accesses, Result, Surroundings, fingerprint, mqtt, nats, streams, text, ticks,
};

const RECONNECT: Duration = Duration::from_millis(500);

/// The triggers of one loop's workflows.
pub struct Triggers<W> {
    running: HashMap<String, Vec<Running<W>>>,
    /// By workflow, those that have been told to stop.
    ending: HashMap<String, Vec<JoinHandle<()>>>,
}

struct Running<W> {
    trigger: Trigger,
    access: Access,
    current: Current<W>,
    task: JoinHandle<()>,
    /// Dropping it stops the task.
    stop: oneshot::Sender<()>,
}

impl<W> Default for Triggers<W> {
    fn default() -> Self {
        Self { running: HashMap::new(), ending: HashMap::new() }
    }
}

impl<W: Workflow> Triggers<W> {
    /// Has the triggers of the stable version feed `versions`. One that is as it was goes on without a
    /// break, and a new one starts once the old ones have ended.
    pub fn set(
        &mut self,
        workflow: &str,
        versions: &Rc<Versions<W>>,
        accesses: &Accesses,
        surroundings: &Rc<Surroundings>,
    ) {
        let (mut old, mut kept, mut new) =
            (self.running.remove(workflow).unwrap_or_default(), Vec::new(), Vec::new());
        for (trigger, access) in versions.stable().plan().triggers.iter().zip(&accesses.triggers) {
            match old.iter().position(|old| old.trigger == trigger.value && old.access == *access) {
                Some(index) => kept.push(old.swap_remove(index)),
                None => new.push((trigger.value.clone(), access.clone())),
            }
        }
        self.end(workflow, old);
        let (cleared, clear) = watch::channel(());
        let ending = self.ending.remove(workflow).unwrap_or_default();
        self.ending.entry(workflow.into()).or_default().push(spawn_local(async move {
            join_all(ending).await;
            drop(cleared);
        }));
        for (trigger, access) in new {
            let ((stop, stopped), current, mut clear) =
                (oneshot::channel(), Rc::new(RefCell::new(None)), clear.clone());
            let workflow = workflow.to_owned();
            let duty = Duty {
                workflow,
                trigger: trigger.clone(),
                access: access.clone(),
                current: current.clone(),
                surroundings: surroundings.clone(),
            };
            let task = spawn_local(async move {
                let _ = clear.changed().await;
                duty.keep(stopped).await;
            });
            kept.push(Running { trigger, access, current, task, stop });
        }
        kept.iter().for_each(|running| drop(running.current.replace(Some(versions.clone()))));
        self.running.extend((!kept.is_empty()).then(|| (workflow.into(), kept)));
    }

    /// Stops those of a workflow. Their runs that have begun go on.
    pub fn stop(&mut self, workflow: &str) {
        let old = self.running.remove(workflow).unwrap_or_default();
        self.end(workflow, old);
    }

    /// Stops them all. The future ends once their servers have heard what was done.
    pub fn stop_all(&mut self) -> impl Future + use<W> {
        std::mem::take(&mut self.running)
            .into_iter()
            .for_each(|(workflow, old)| self.end(&workflow, old));
        join_all(std::mem::take(&mut self.ending).into_values().flatten())
    }

    fn end(&mut self, workflow: &str, old: Vec<Running<W>>) {
        self.ending.retain(|_, tasks| !tasks.iter().all(JoinHandle::is_finished));
        for Running { current, task, stop, .. } in old {
            drop((current.take(), stop));
            self.ending.entry(workflow.into()).or_default().push(task);
        }
    }
}

/// One trigger on one node.
pub(crate) struct Duty<W> {
    pub workflow: String,
    pub trigger: Trigger,
    pub access: Access,
    pub current: Current<W>,
    pub surroundings: Rc<Surroundings>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Part {
    None,
    /// It runs the trigger, whatever the others do.
    Always,
    /// It runs the trigger while it has the lease.
    InTurn,
}

impl<W: Workflow> Duty<W> {
    async fn keep(self, mut stopped: oneshot::Receiver<()>) {
        let (duty, mut is_stopped) = (Rc::new(self), false);
        let (Surroundings { node, backend, members, .. }, trigger) =
            (&*duty.surroundings, &duty.trigger);
        let mut members = members.clone();
        while !is_stopped {
            let part = part_of(node, &members.borrow(), trigger);
            let mut tenure = match part {
                Part::InTurn => {
                    let identity = format!("{} {:?}", trigger.source, trigger.on);
                    backend.contend(&format!("{}-{}", duty.workflow, fingerprint(&identity)))
                }
                _ => watch::channel(part == Part::Always).1,
            };
            let mut changed = async |tenure: &mut watch::Receiver<bool>, is_held: bool| {
                tokio::select! {
                    biased;
                    _ = &mut stopped => is_stopped = true,
                    Ok(_) = members.wait_for(|all| part_of(node, all, trigger) != part) => {}
                    Ok(_) = tenure.wait_for(|&held| held != is_held) => return true,
                }
                false
            };
            if changed(&mut tenure, false).await {
                let intake = Intake::new(duty.clone());
                tokio::join!(listen(&intake), async {
                    changed(&mut tenure, true).await;
                    intake.stop();
                });
            }
        }
    }
}

fn part_of(node: &str, members: &[Member], Trigger { source, on, key, .. }: &Trigger) -> Part {
    let selected = || members.iter().filter(|member| member.may_trigger(on));
    let Some(this) = selected().find(|member| member.name == node) else { return Part::None };
    match source {
        // Each event comes to one node.
        Source::Udp(_) | Source::Topic(_) => Part::Always,
        _ if this.draining && selected().any(|other| !other.draining) => Part::None,
        // The server deals them out, and knows nothing of keys.
        Source::Server(endpoint, _) if endpoint.protocol != Protocol::Mqtt && key.is_none() => {
            Part::Always
        }
        _ if !on.is_empty() && selected().count() == 1 => Part::Always,
        _ => Part::InTurn,
    }
}

/// Returns once `intake` has been stopped, and has nothing left.
async fn listen<W: Workflow>(intake: &Rc<Intake<W>>) {
    let Duty { trigger, surroundings, .. } = &*intake.duty;
    while !intake.is_stopped() {
        let heard = match &trigger.source {
            Source::Server(endpoint, group) => match endpoint.protocol {
                Protocol::Mqtt => mqtt::listen(intake, endpoint).await,
                Protocol::Nats => nats::listen(intake, endpoint, group).await,
                _ => streams::listen(intake, endpoint, group).await,
            },
            Source::Udp(address) => intake.until_stopped(datagrams(intake, *address)).await,
            Source::Cron(schedule) => ticks::cron(intake, schedule).await,
            Source::Interval(every) => ticks::interval(intake, *every).await,
            Source::Topic(name) => {
                let (mut inbox, topic) = (surroundings.topics.subscribe(name), name.as_bytes());
                let read = async {
                    intake.set_health(Ok(()));
                    while let Some(delivery) = inbox.recv().await {
                        let (attributes, body) =
                            (delivery.event.attributes.to_vec(), delivery.event.body.clone());
                        intake
                            .offer(Message { attributes, body, ack: None }.with("topic", topic))
                            .await;
                    }
                    Err("the topic cannot be opened".into())
                };
                intake.until_stopped(read).await
            }
        };
        if let Err(why) = heard {
            intake.disown();
            intake.set_health(Err(why));
            let _ = intake.until_stopped(sleep(RECONNECT).map(Ok)).await;
        }
    }
    intake.settle().await;
}

async fn datagrams<W: Workflow>(intake: &Rc<Intake<W>>, address: SocketAddr) -> Result {
    let socket = UdpSocket::bind(address).await.map_err(text)?;
    // A burst waits here while the loop is busy. The kernel may give less.
    let _ = rustix::net::sockopt::set_socket_recv_buffer_size(&socket, 4 << 20);
    let mut datagram = vec![0; 1 << 16];
    intake.set_health(Ok(()));
    loop {
        let (len, sender) = socket.recv_from(&mut datagram).await.map_err(text)?;
        let message = Message::new(Bytes::copy_from_slice(&datagram[..len]));
        intake.offer(message.with("sender", sender.to_string().as_bytes())).await;
    }
}
