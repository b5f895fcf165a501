//! The thread on which a class's trigger, engines and queues all run, with no lock between them.

use std::cell::Cell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use std::time::Duration;
use std::{io, net, thread};

use tactus_adapters::{Tallies, Wiring};
use tactus_bond::Traffic;
use tactus_connect::{Surroundings, Triggers};
use tactus_host::{Heirs, Linger, Schedule};
use tactus_local::Visitor;
use tactus_model::{Limits, Member, NodeFile, Role};
use tactus_mom::Share;
use tactus_mom::backend::Backend;
use tactus_topics::{Board, Counts, Topics};
use tactus_trigger::Versions;
use tactus_trigger::http::{self, Certificate, Credential, Door, Mailbox, Reach, Route, Routes};
use tokio::net::TcpListener;
use tokio::runtime::{Builder, LocalOptions};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::{JoinHandle, spawn_local};

use crate::deployment::{Assignment, Deployment};
use crate::exchange::Exchange;
use crate::feeder::feed_unless_draining;
use crate::traces::Tracer;

/// How long a connection may be without a request.
const IDLE: Duration = Duration::from_secs(600);

/// How long a node that stops waits for backends to hear what it has dealt with.
const LAST_ACKS: Duration = Duration::from_secs(5);

/// What all loops share.
#[derive(Clone)]
pub(crate) struct Commons {
    pub backend: Arc<dyn Backend>,
    pub certificate: Certificate,
    /// All the nodes of the cluster, this one among them.
    pub members: watch::Sender<Arc<[Member]>>,
    pub tallies: Arc<Tallies>,
    /// What the nodes of the cluster have in common, and no others.
    pub realm: String,
    pub topics: Topics,
    pub tracer: Option<Tracer>,
}

/// Where a loop is to send the requests for a workflow.
#[derive(Clone)]
pub(crate) enum Target {
    /// To the version that it hosts under this id, and a percentage perhaps to a second.
    Hosted(u64, Option<(u64, u8)>),
    Elsewhere(Mailbox),
    Unavailable(String),
    Nowhere,
}

/// What lives on the loop's thread.
struct Inside {
    schedule: Option<Schedule>,
    share: Share,
    connections: Rc<Cell<usize>>,
    routes: Rc<Routes<Deployment>>,
    hosted: HashMap<u64, Result<Rc<Deployment>, String>>,
    commons: Commons,
    exchange: Rc<Exchange>,
    board: Rc<Board>,
    triggers: Triggers<Deployment>,
    /// The node's name, and whether it takes stored runs.
    node: String,
    is_trigger: bool,
    /// Whether its versions may retire without waiting for other nodes.
    is_stopping: bool,
    /// Whether its triggers have been stopped for good.
    is_closed: bool,
    /// By workflow, for those that are served here.
    feeders: HashMap<String, JoinHandle<()>>,
    /// Dropping the sender stops it.
    server: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Inside {
    fn schedule(&self) -> &Schedule {
        self.schedule.as_ref().expect("the loop was configured")
    }

    fn surroundings(&self) -> Rc<Surroundings> {
        let Commons { backend, members, realm, topics, .. } = self.commons.clone();
        let (node, schedule) = (self.node.clone(), self.schedule().clone());
        Surroundings { node, realm, members: members.subscribe(), backend, topics, schedule }.into()
    }
}

type Command = Box<dyn FnOnce(&mut Inside) + Send>;

/// The main thread's handle on a loop. The loop ends when this is dropped.
pub(crate) struct ClassLoop {
    pub mailbox: Mailbox,
    commands: mpsc::UnboundedSender<Command>,
}

impl ClassLoop {
    /// Configure it before anything else.
    pub async fn start(name: String, commons: Commons, file: NodeFile) -> io::Result<Self> {
        let (mailbox, inbox) = http::mailbox();
        let (commands, mut received) = mpsc::unbounded_channel::<Command>();
        let (failed, failure) = oneshot::channel();
        let class = name.clone();
        let serve = async move || {
            let (share, connections, hosted, feeders) = Default::default();
            let routes = Rc::new(Routes::new(commons.backend.clone()));
            let mut inside = Inside {
                schedule: None,
                share,
                connections,
                routes,
                hosted,
                exchange: Exchange::start(commons.members.subscribe()),
                board: commons.topics.host(&class),
                triggers: Triggers::default(),
                node: file.name.unwrap_or_default(),
                is_trigger: file.roles.contains(&Role::Trigger),
                is_stopping: false,
                is_closed: false,
                commons,
                feeders,
                server: None,
            };
            spawn_local(inbox.serve(inside.routes.clone()));
            while let Some(command) = received.recv().await {
                command(&mut inside);
            }
        };
        thread::Builder::new().name(name).spawn(move || {
            match Builder::new_current_thread().enable_all().build_local(LocalOptions::default()) {
                Ok(runtime) => {
                    drop(failed);
                    runtime.block_on(serve());
                }
                Err(error) => drop(failed.send(error)),
            }
        })?;
        failure.await.map_or(Ok(Self { mailbox, commands }), Err)
    }

    /// Puts the thread under `schedule`, and its workflows under `limits`.
    pub async fn configure(&self, schedule: Schedule, limits: Limits) -> io::Result<()> {
        self.ask(move |inside| {
            if inside.schedule.as_ref() != Some(&schedule) {
                schedule.apply(None, Heirs::Reset)?;
                if schedule.policy.is_realtime() {
                    tactus_host::lock_stack();
                }
                inside.schedule = Some(schedule);
            }
            inside.share.set_limits(limits);
            inside.connections.set(limits.connections.unwrap_or(usize::MAX));
            Ok(())
        })
        .await
    }

    /// Starts a version's workers. It gets no traffic until it is routed to.
    pub fn host(&self, id: u64, assignment: Assignment) {
        self.tell(move |inside| {
            let linger = Linger::under(inside.schedule());
            inside.hosted.insert(
                id,
                Deployment::start(
                    assignment,
                    &inside.share,
                    &inside.exchange,
                    inside.surroundings(),
                    linger,
                )
                .map(Rc::new),
            );
        });
    }

    /// Lets a version retire, once no route or request holds it. If it is `hurried`, a request
    /// whose body is slow does not hold it for long.
    pub fn release(&self, id: u64, hurried: bool) {
        self.tell(move |inside| {
            let Some(Ok(deployment)) = inside.hosted.remove(&id) else { return };
            deployment.hurry_sinks();
            if hurried || inside.is_stopping || inside.commons.members.borrow().len() < 2 {
                deployment.set_lingers(false);
            }
            if hurried {
                spawn_local(deployment.retire_soon());
            }
        });
    }

    /// Returns once new requests and stored runs go to `target`.
    pub async fn route(&self, name: &str, target: Target, credential: Option<Credential>) {
        let name = name.to_owned();
        let old_feeder = self.ask(move |inside| {
            let hosted = |id| inside.hosted.get(&id).cloned();
            let route = match target {
                Target::Hosted(id, canary) => hosted(id).map(|stable| {
                    let canary =
                        canary.and_then(|(id, percent)| Some((hosted(id)?.ok()?, percent)));
                    let here = |stable| Route::Here(Rc::new(Versions::new(stable, canary)));
                    stable.map_or_else(Route::Unavailable, here)
                }),
                Target::Elsewhere(mailbox) => Some(Route::Elsewhere(mailbox)),
                Target::Unavailable(why) => Some(Route::Unavailable(why)),
                Target::Nowhere => None,
            };
            let old_feeder = inside.feeders.remove(&name).inspect(JoinHandle::abort);
            if let Some(Route::Here(versions)) = &route {
                versions.all().for_each(|version| version.set_lingers(!inside.is_stopping));
                if inside.is_trigger {
                    let (backend, members) =
                        (inside.commons.backend.clone(), inside.commons.members.subscribe());
                    let feed = feed_unless_draining(
                        versions.clone(),
                        backend,
                        members,
                        inside.node.clone(),
                    );
                    inside.feeders.insert(name.clone(), spawn_local(feed));
                }
            }
            match &route {
                Some(Route::Here(versions)) if !inside.is_closed => {
                    let surroundings = inside.surroundings();
                    inside.triggers.set(
                        &name,
                        versions,
                        &versions.stable().accesses,
                        &surroundings,
                    );
                }
                _ => inside.triggers.stop(&name),
            }
            inside.routes.set(name, route, credential);
            old_feeder
        });
        if let Some(feeder) = old_feeder.await {
            let _ = feeder.await;
        }
    }

    /// Accepts connections from `listener`, in place of any other.
    pub async fn open(&self, listener: net::TcpListener, reach: Reach) -> io::Result<()> {
        self.ask(move |inside| {
            let door = Door {
                listener: TcpListener::from_std(listener)?,
                limit: inside.connections.clone(),
                idle: IDLE,
                certificate: inside.commons.certificate.clone(),
                spares_locals: false,
            };
            let (stop, stopped) = oneshot::channel();
            inside.server =
                Some((stop, spawn_local(http::serve(door, inside.routes.clone(), reach, stopped))));
            Ok(())
        })
        .await
    }

    /// Opens its channels to other nodes, before it hosts any version, and returns where each listens.
    pub async fn wire(&self, wiring: Wiring) -> anyhow::Result<Vec<net::SocketAddr>> {
        self.ask(move |inside| inside.exchange.open(wiring)).await
    }

    /// The peers that are up though a channel to them is down, each with that channel's place.
    pub async fn failures(&self) -> Vec<(net::SocketAddr, usize)> {
        self.ask(|inside| inside.exchange.failures()).await
    }

    /// What has crossed each channel, and what has happened on each topic.
    pub async fn counts(&self) -> (Vec<Traffic>, Vec<(String, Counts)>) {
        self.ask(|inside| (inside.exchange.traffic(), inside.board.counts())).await
    }

    /// Serves a program on this host.
    pub fn attach(&self, visitor: Visitor) {
        self.tell(|inside| {
            let linger = Linger::under(inside.schedule());
            spawn_local(tactus_local::serve(
                visitor,
                inside.routes.clone(),
                inside.board.clone(),
                linger,
            ));
        });
    }

    /// Stops its triggers at once. The future ends when their servers know what was done.
    pub fn stop_triggers(&self) -> impl Future<Output = ()> + use<> {
        let ending = self.ask(|inside| {
            inside.is_closed = true;
            inside.hosted.values().flatten().for_each(|version| version.hurry_sinks());
            let ended = inside.triggers.stop_all();
            spawn_local(async { drop(ended.await) })
        });
        async { drop(ending.await.await) }
    }

    /// From now on, no version that retires waits for other nodes.
    pub fn stop_lingering(&self) {
        self.tell(|inside| {
            inside.is_stopping = true;
            inside.exchange.stop_lingering();
        });
    }

    /// Tells the other nodes that this one is gone.
    pub async fn hang_up(&self) {
        let closed = self.ask(|inside| inside.exchange.close()).await;
        let _ = tokio::time::timeout(LAST_ACKS, closed).await;
    }

    /// Stops accepting at once. The future ends when the requests in progress have been answered.
    pub fn close(&self) -> impl Future<Output = ()> + use<> {
        let server = self.ask(|inside| inside.server.take().map(|(_stop, task)| task));
        async {
            if let Some(task) = server.await {
                let _ = task.await;
            }
        }
    }

    fn tell(&self, command: impl FnOnce(&mut Inside) + Send + 'static) {
        assert!(self.commands.send(Box::new(command)).is_ok(), "a loop outlives its handle");
    }

    fn ask<T, F>(&self, command: F) -> impl Future<Output = T> + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce(&mut Inside) -> T + Send + 'static,
    {
        let (answer, answered) = oneshot::channel();
        self.tell(move |inside| drop(answer.send(command(inside))));
        async { answered.await.expect("a loop carries out every command that it was sent") }
    }
}
