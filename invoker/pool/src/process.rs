//! A worker process as the node sees it: a socket, on which it hears of its start and its end.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::ExitStatusExt;

use std::process::ExitStatus;
use std::time::Duration;

use rustix::process::Pid;
use tactus_host::Schedule;
use tactus_model::show_time;
use tactus_protocol::{Launch, News, Orders, Socket, describe_exit};
use tactus_sandbox::{Verdict, Ward};
use tokio::io::{Interest, unix::AsyncFd};
use tokio::sync::watch;
use tokio::time::timeout;

use crate::site::{Output, Site};

/// Dropping it has the process killed.
pub(crate) struct Process {
    socket: AsyncFd<Socket>,
    /// The limit that it has passed.
    verdict: watch::Receiver<Option<String>>,
}

/// What the supervisor needs to start a prepared process.
pub(crate) struct Request {
    launch: Launch,
    schedule: Schedule,
    socket: Socket,
    verdict: Verdict,
}

pub(crate) fn cannot_start(error: io::Error) -> String {
    format!("cannot start a worker: {error}")
}

impl Process {
    /// Queues the orders of a process that does not exist yet.
    pub fn prepare(
        orders: &Orders,
        memory: Option<[BorrowedFd; 3]>,
        launch: Launch,
        schedule: Schedule,
    ) -> Result<(Self, Request), String> {
        let prepare = || {
            let (ours, socket) = Socket::pair()?;
            ours.send(&launch, &[])?;
            ours.send(orders, &[])?;
            if let Some(memory) = memory {
                ours.send(&(), &memory)?;
            }
            let (verdict, heard) = watch::channel(None);
            Ok((
                Self { socket: crate::watch(ours)?, verdict: heard },
                Request { launch, schedule, socket, verdict },
            ))
        };
        prepare().map_err(cannot_start)
    }

    /// Starts it under the warden, and waits up to `limit` until it is ready. `events` says how much
    /// of its shared memory is not its own.
    pub async fn start(
        &self,
        Request { launch, schedule, socket, verdict }: Request,
        site: &Site,
        author: String,
        events: impl Fn() -> usize + Send + 'static,
        limit: Duration,
    ) -> Result<Pid, String> {
        let (pipe, writer) = io::pipe().map_err(cannot_start)?;
        let with = [socket.as_fd(), writer.as_fd(), site.lock.as_fd()];
        site.launcher.send(&schedule, &with).await.map_err(cannot_start)?;
        drop((socket, writer));
        let Launch { sandbox, scratch, .. } = launch;
        let user = sandbox.user;
        let (quota, writable) =
            (sandbox.quota.clone(), sandbox.writable().chain([scratch.clone()]).collect());
        (site.listen)(Output {
            pipe: pipe.into(),
            author,
            scratch,
            sandbox,
            verdict: verdict.clone(),
        });

        let started = async {
            let (pid, listens) = match self.news().await {
                Some(News::Confined { pid, listens }) if let Some(pid) = Pid::from_raw(pid) => {
                    (pid, listens)
                }
                news => return Err(news),
            };
            let mut listener = None;
            if listens {
                let received = self.socket.async_io(Interest::READABLE, Socket::receive).await;
                let ((), [received]) =
                    received.map_err(|error| News::Failed(cannot_start(error)))?;
                listener = Some(received);
            }
            site.warden.watch(Ward {
                pid,
                user,
                listener,
                quota,
                events: Box::new(events),
                writable,
                verdict,
                note: site.note.clone(),
            });
            match self.news().await {
                Some(News::Ready) => Ok(pid),
                news => Err(news),
            }
        };
        match timeout(limit, started).await {
            Ok(Ok(pid)) => Ok(pid),
            Ok(Err(Some(News::Failed(why)))) => Err(site.secrets.redact(&why).into()),
            Ok(Err(news)) => Err(format!("as it started, the worker {}", self.ending(news).0)),
            Err(_) => Err(format!("the worker was not ready within {}", show_time(limit))),
        }
    }

    /// Waits until it and all its descendants are gone, and says how it ended and what CPU time
    /// they used.
    pub async fn ended(&self) -> (String, Duration) {
        self.ending(self.news().await)
    }

    pub fn kill(&self) {
        self.socket.get_ref().hang_up();
    }

    /// Meanwhile it has the process killed, if that passes a limit.
    async fn news(&self) -> Option<News> {
        let (mut verdict, mut is_killed) = (self.verdict.clone(), false);
        loop {
            let receive = |socket: &Socket| socket.receive_within::<News, 0>(News::MAX_SIZE);
            tokio::select! {
                result = self.socket.async_io(Interest::READABLE, receive) => match result {
                    // It left its orders unread. Its news comes after this error.
                    Err(error) if error.kind() == ErrorKind::ConnectionReset => {}
                    result => return result.ok().map(|(news, [])| news),
                },
                Ok(_) = verdict.wait_for(Option::is_some), if !is_killed => {
                    is_killed = true;
                    self.kill();
                }
            }
        }
    }

    fn ending(&self, news: Option<News>) -> (String, Duration) {
        let (how, cpu) = match news {
            Some(News::Exited { status, cpu }) => {
                (describe_exit(ExitStatus::from_raw(status)), cpu)
            }
            _ => ("was lost with its supervisor".into(), Duration::ZERO),
        };
        (self.verdict.borrow().clone().unwrap_or(how), cpu)
    }
}
