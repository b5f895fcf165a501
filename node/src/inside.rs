//! What lives on a class's thread.
//!
//! Nothing here is `async`, on purpose. An `async fn` is compiled in the crate that awaits it, with
//! all that it spawns; that would be the commands' crate, which is built small and so slow.

use std::cell::Cell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;
use std::{io, net};

use tactus_adapters::Tallies;
use tactus_connect::{Surroundings, Triggers};
use tactus_host::{Heirs, Linger, Schedule};
use tactus_local::Visitor;
use tactus_model::{Limits, Member, NodeFile, Role};
use tactus_mom::Share;
use tactus_mom::backend::Backend;
use tactus_topics::{Board, Topics};
use tactus_trigger::Versions;
use tactus_trigger::http::{
    self, Certificate, Credential, Door, Inbox, Mailbox, Reach, Route, Routes,
};
use tokio::net::TcpListener;
use tokio::runtime::LocalRuntime;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::{JoinHandle, spawn_local};

use crate::deployment::{Assignment, Deployment};
use crate::exchange::Exchange;
use crate::feeder::feed_unless_draining;
use crate::traces::Tracer;

/// How long a connection may be without a request.
const IDLE: Duration = Duration::from_secs(600);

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

pub(crate) type Command = Box<dyn FnOnce(&mut Inside) + Send>;

pub(crate) struct Inside {
    pub exchange: Rc<Exchange>,
    pub board: Rc<Board>,
    schedule: Option<Schedule>,
    share: Share,
    connections: Rc<Cell<usize>>,
    routes: Rc<Routes<Deployment>>,
    hosted: HashMap<u64, Result<Rc<Deployment>, String>>,
    commons: Commons,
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

/// Runs the loop until no more commands can come.
pub(crate) fn run(
    runtime: &LocalRuntime,
    class: &str,
    commons: Commons,
    file: NodeFile,
    inbox: Inbox,
    mut commands: mpsc::UnboundedReceiver<Command>,
) {
    runtime.block_on(async {
        let mut inside = Inside::new(class, commons, file);
        spawn_local(inbox.serve(inside.routes.clone()));
        while let Some(command) = commands.recv().await {
            command(&mut inside);
        }
    });
}

impl Inside {
    fn new(class: &str, commons: Commons, file: NodeFile) -> Self {
        let (share, connections, hosted, feeders) = Default::default();
        Self {
            exchange: Exchange::start(commons.members.subscribe()),
            board: commons.topics.host(class),
            schedule: None,
            share,
            connections,
            routes: Rc::new(Routes::new(commons.backend.clone())),
            hosted,
            commons,
            triggers: Triggers::default(),
            node: file.name.unwrap_or_default(),
            is_trigger: file.roles.contains(&Role::Trigger),
            is_stopping: false,
            is_closed: false,
            feeders,
            server: None,
        }
    }

    pub fn configure(&mut self, schedule: Schedule, limits: Limits) -> io::Result<()> {
        if self.schedule.as_ref() != Some(&schedule) {
            schedule.apply(None, Heirs::Reset)?;
            if schedule.policy.is_realtime() {
                tactus_host::lock_stack();
            }
            self.schedule = Some(schedule);
        }
        self.share.set_limits(limits);
        self.connections.set(limits.connections.unwrap_or(usize::MAX));
        Ok(())
    }

    pub fn host(&mut self, id: u64, assignment: Assignment) {
        let (surroundings, linger) = (self.surroundings(), Linger::under(self.schedule()));
        let started =
            Deployment::start(assignment, &self.share, &self.exchange, surroundings, linger);
        self.hosted.insert(id, started.map(Rc::new));
    }

    pub fn release(&mut self, id: u64, hurried: bool) {
        let Some(Ok(deployment)) = self.hosted.remove(&id) else { return };
        deployment.hurry_sinks();
        if hurried || self.is_stopping || self.commons.members.borrow().len() < 2 {
            deployment.set_lingers(false);
        }
        if hurried {
            spawn_local(deployment.retire_soon());
        }
    }

    /// Returns the feeder of what served before, which it has told to stop.
    pub fn route(
        &mut self,
        name: String,
        target: Target,
        credential: Option<Credential>,
    ) -> Option<JoinHandle<()>> {
        let route = self.resolve(target);
        let old_feeder = self.feeders.remove(&name).inspect(JoinHandle::abort);
        if let Some(Route::Here(versions)) = &route {
            versions.all().for_each(|version| version.set_lingers(!self.is_stopping));
            if self.is_trigger {
                let (backend, members) =
                    (self.commons.backend.clone(), self.commons.members.subscribe());
                let feed =
                    feed_unless_draining(versions.clone(), backend, members, self.node.clone());
                self.feeders.insert(name.clone(), spawn_local(feed));
            }
        }
        match &route {
            Some(Route::Here(versions)) if !self.is_closed => {
                let surroundings = self.surroundings();
                self.triggers.set(&name, versions, &versions.stable().accesses, &surroundings);
            }
            _ => self.triggers.stop(&name),
        }
        self.routes.set(name, route, credential);
        old_feeder
    }

    pub fn open(&mut self, listener: net::TcpListener, reach: Reach) -> io::Result<()> {
        let door = Door {
            listener: TcpListener::from_std(listener)?,
            limit: self.connections.clone(),
            idle: IDLE,
            certificate: self.commons.certificate.clone(),
            spares_locals: false,
        };
        let (stop, stopped) = oneshot::channel();
        self.server =
            Some((stop, spawn_local(http::serve(door, self.routes.clone(), reach, stopped))));
        Ok(())
    }

    /// Returns the task that answers the last requests.
    pub fn close(&mut self) -> Option<JoinHandle<()>> {
        self.server.take().map(|(_stop, task)| task)
    }

    pub fn attach(&self, visitor: Visitor) {
        let linger = Linger::under(self.schedule());
        spawn_local(tactus_local::serve(visitor, self.routes.clone(), self.board.clone(), linger));
    }

    /// Returns the task that tells their servers what was done.
    pub fn stop_triggers(&mut self) -> JoinHandle<()> {
        self.is_closed = true;
        self.hosted.values().flatten().for_each(|version| version.hurry_sinks());
        let ended = self.triggers.stop_all();
        spawn_local(async { drop(ended.await) })
    }

    pub fn stop_lingering(&mut self) {
        self.is_stopping = true;
        self.exchange.stop_lingering();
    }

    fn resolve(&self, target: Target) -> Option<Route<Deployment>> {
        let hosted = |id| self.hosted.get(&id).cloned();
        match target {
            Target::Hosted(id, canary) => hosted(id).map(|stable| {
                let canary = canary.and_then(|(id, percent)| Some((hosted(id)?.ok()?, percent)));
                let here = |stable| Route::Here(Rc::new(Versions::new(stable, canary)));
                stable.map_or_else(Route::Unavailable, here)
            }),
            Target::Elsewhere(mailbox) => Some(Route::Elsewhere(mailbox)),
            Target::Unavailable(why) => Some(Route::Unavailable(why)),
            Target::Nowhere => None,
        }
    }

    fn schedule(&self) -> &Schedule {
        self.schedule.as_ref().expect("the loop was configured")
    }

    fn surroundings(&self) -> Rc<Surroundings> {
        let Commons { backend, members, realm, topics, .. } = self.commons.clone();
        let (node, schedule) = (self.node.clone(), self.schedule().clone());
        Surroundings { node, realm, members: members.subscribe(), backend, topics, schedule }.into()
    }
}
