//! The thread on which a class's trigger, engines and queues all run, with no lock between them.

use std::collections::HashMap;
use std::rc::Rc;
use std::{io, net, thread};

use tactus_host::Policy;
use tactus_trigger::http::{self, Inbox, Mailbox, Reach, Route, Routes};
use tokio::net::TcpListener;
use tokio::runtime::{Builder, LocalOptions};
use tokio::sync::{mpsc, oneshot};
use tokio::task::spawn_local;

use crate::deployment::{Assignment, Deployment};

/// Where a loop is to send the requests for a workflow.
#[derive(Clone)]
pub(crate) enum Target {
    /// To the version that it hosts under this id.
    Hosted(u64),
    Elsewhere(Mailbox),
    Unavailable(String),
    Nowhere,
}

enum Command {
    Host(u64, Assignment),
    Route(String, Target),
    Release(u64),
    Open(net::TcpListener, Reach),
    Close,
}

/// The main thread's handle on a loop. The loop ends when this is dropped.
pub(crate) struct ClassLoop {
    pub mailbox: Mailbox,
    /// Each with a sender that the loop drops when it is done.
    commands: mpsc::UnboundedSender<(Command, oneshot::Sender<()>)>,
}

impl ClassLoop {
    pub async fn start(name: String, policy: Policy) -> io::Result<Self> {
        let (mailbox, inbox) = http::mailbox();
        let (commands, received) = mpsc::unbounded_channel();
        let (started, outcome) = oneshot::channel();
        thread::Builder::new().name(name).spawn(move || {
            let runtime = policy.apply().and_then(|()| {
                Builder::new_current_thread().enable_all().build_local(LocalOptions::default())
            });
            match runtime {
                Ok(runtime) => {
                    drop(started);
                    runtime.block_on(serve(received, inbox));
                }
                Err(error) => drop(started.send(error)),
            }
        })?;
        outcome.await.map_or(Ok(Self { mailbox, commands }), Err)
    }

    /// Starts a version's workers. It gets no traffic until it is routed to.
    pub fn host(&self, id: u64, assignment: Assignment) {
        self.send(Command::Host(id, assignment));
    }

    /// Lets a version retire, once no route or request holds it.
    pub fn release(&self, id: u64) {
        self.send(Command::Release(id));
    }

    /// Returns once new requests go to `target`.
    pub async fn route(&self, name: &str, target: Target) {
        let _ = self.send(Command::Route(name.to_owned(), target)).await;
    }

    /// Begins to accept connections.
    pub async fn open(&self, listener: net::TcpListener, reach: Reach) {
        let _ = self.send(Command::Open(listener, reach)).await;
    }

    /// Stops accepting at once. The future ends when the requests in progress have been answered.
    pub fn close(&self) -> impl Future + use<> {
        self.send(Command::Close)
    }

    fn send(&self, command: Command) -> oneshot::Receiver<()> {
        let (done, when_done) = oneshot::channel();
        assert!(self.commands.send((command, done)).is_ok(), "a loop outlives its handle");
        when_done
    }
}

async fn serve(
    mut commands: mpsc::UnboundedReceiver<(Command, oneshot::Sender<()>)>,
    inbox: Inbox,
) {
    let routes = Rc::new(Routes::default());
    spawn_local(inbox.serve(routes.clone()));
    let mut hosted: HashMap<u64, Result<Rc<Deployment>, String>> = HashMap::new();
    let mut server = None;
    while let Some((command, done)) = commands.recv().await {
        match command {
            Command::Host(id, assignment) => {
                hosted.insert(id, Deployment::start(assignment).map(Rc::new));
            }
            Command::Release(id) => drop(hosted.remove(&id)),
            Command::Route(name, target) => {
                let route = match target {
                    Target::Hosted(id) => (hosted.get(&id).cloned())
                        .map(|started| started.map_or_else(Route::Unavailable, Route::Here)),
                    Target::Elsewhere(mailbox) => Some(Route::Elsewhere(mailbox)),
                    Target::Unavailable(why) => Some(Route::Unavailable(why)),
                    Target::Nowhere => None,
                };
                routes.set(name, route);
            }
            Command::Open(listener, reach) => {
                let listener = TcpListener::from_std(listener).expect("epoll takes a listener");
                let (stop, stopped) = oneshot::channel::<()>();
                let task = spawn_local(http::serve(listener, routes.clone(), reach, stopped));
                server = Some((stop, task));
            }
            Command::Close => {
                if let Some((stop, task)) = server.take() {
                    drop(stop);
                    spawn_local(async move { drop((task.await, done)) });
                }
            }
        }
    }
}
