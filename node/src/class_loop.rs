//! The thread on which a class's trigger, engines and queues all run, with no lock between them.

use std::time::Duration;
use std::{io, net, thread};

use tactus_adapters::Wiring;
use tactus_bond::Traffic;
use tactus_host::Schedule;
use tactus_local::Visitor;
use tactus_model::{Limits, NodeFile};
use tactus_topics::Counts;
use tactus_trigger::http::{self, Credential, Mailbox, Reach};
use tokio::runtime::{Builder, LocalOptions};
use tokio::sync::{mpsc, oneshot};

use crate::deployment::Assignment;
use crate::inside::{self, Command, Commons, Inside, Target};

/// How long a node that stops waits for backends to hear what it has dealt with.
const LAST_ACKS: Duration = Duration::from_secs(5);

/// The main thread's handle on a loop. The loop ends when this is dropped.
pub(crate) struct ClassLoop {
    pub mailbox: Mailbox,
    commands: mpsc::UnboundedSender<Command>,
}

impl ClassLoop {
    /// Configure it before anything else.
    pub async fn start(name: String, commons: Commons, file: NodeFile) -> io::Result<Self> {
        let (mailbox, inbox) = http::mailbox();
        let (commands, received) = mpsc::unbounded_channel();
        let (failed, failure) = oneshot::channel();
        thread::Builder::new().name(name.clone()).spawn(
            move || match Builder::new_current_thread()
                .enable_all()
                .build_local(LocalOptions::default())
            {
                Ok(runtime) => {
                    drop(failed);
                    inside::run(&runtime, &name, commons, file, inbox, received);
                }
                Err(error) => drop(failed.send(error)),
            },
        )?;
        failure.await.map_or(Ok(Self { mailbox, commands }), Err)
    }

    /// Puts the thread under `schedule`, and its workflows under `limits`.
    pub async fn configure(&self, schedule: Schedule, limits: Limits) -> io::Result<()> {
        self.ask(move |inside| inside.configure(schedule, limits)).await
    }

    /// Starts a version's workers. It gets no traffic until it is routed to.
    pub fn host(&self, id: u64, assignment: Assignment) {
        self.tell(move |inside| inside.host(id, assignment));
    }

    /// Lets a version retire, once no route or request holds it. If it is `hurried`, a request
    /// whose body is slow does not hold it for long.
    pub fn release(&self, id: u64, hurried: bool) {
        self.tell(move |inside| inside.release(id, hurried));
    }

    /// Returns once new requests and stored runs go to `target`.
    pub async fn route(&self, name: &str, target: Target, credential: Option<Credential>) {
        let name = name.to_owned();
        let old_feeder = self.ask(move |inside| inside.route(name, target, credential));
        if let Some(feeder) = old_feeder.await {
            let _ = feeder.await;
        }
    }

    /// Accepts connections from `listener`, in place of any other.
    pub async fn open(&self, listener: net::TcpListener, reach: Reach) -> io::Result<()> {
        self.ask(move |inside| inside.open(listener, reach)).await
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
        self.tell(|inside| inside.attach(visitor));
    }

    /// Stops its triggers at once. The future ends when their servers know what was done.
    pub fn stop_triggers(&self) -> impl Future<Output = ()> + use<> {
        let ending = self.ask(Inside::stop_triggers);
        async { drop(ending.await.await) }
    }

    /// From now on, no version that retires waits for other nodes.
    pub fn stop_lingering(&self) {
        self.tell(Inside::stop_lingering);
    }

    /// Tells the other nodes that this one is gone.
    pub async fn hang_up(&self) {
        let closed = self.ask(|inside| inside.exchange.close()).await;
        let _ = tokio::time::timeout(LAST_ACKS, closed).await;
    }

    /// Stops accepting at once. The future ends when the requests in progress have been answered.
    pub fn close(&self) -> impl Future<Output = ()> + use<> {
        let server = self.ask(Inside::close);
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
