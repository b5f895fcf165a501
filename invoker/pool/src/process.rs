//! A worker process as the node sees it: a socket, on which it hears of its start and its end.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::time::Duration;

use rustix::process::Pid;
use tactus_model::show_time;
use tactus_protocol::{Launch, News, Orders, Socket, describe_exit};
use tokio::io::{Interest, unix::AsyncFd};
use tokio::time::timeout;

use crate::site::{Output, Site};
use crate::watch;

/// Dropping it has the process killed.
pub(crate) struct Process(AsyncFd<Socket>);

/// What the supervisor needs to start a prepared process.
pub(crate) struct Request {
    launch: Launch,
    socket: Socket,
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
    ) -> Result<(Self, Request), String> {
        let prepare = || {
            let (ours, socket) = Socket::pair()?;
            ours.send(orders, &[])?;
            if let Some(memory) = memory {
                ours.send(&(), &memory)?;
            }
            Ok((Self(watch(ours)?), Request { launch, socket }))
        };
        prepare().map_err(cannot_start)
    }

    /// Starts it, and waits up to `limit` until it is ready and has said its id.
    pub async fn start(
        &self,
        Request { launch, socket }: Request,
        site: &Site,
        author: String,
        scratch: PathBuf,
        limit: Duration,
    ) -> Result<Option<Pid>, String> {
        let (pipe, writer) = io::pipe().map_err(cannot_start)?;
        site.launcher
            .send(&launch, &[socket.as_fd(), writer.as_fd(), site.lock.as_fd()])
            .await
            .map_err(cannot_start)?;
        drop((socket, writer));
        (site.listen)(Output { pipe: pipe.into(), author, scratch });
        match timeout(limit, self.news()).await {
            Ok(Some(News::Ready(pid))) => Ok(Pid::from_raw(pid.max(0))),
            Ok(Some(News::Failed(why))) => Err(why),
            Ok(news) => Err(format!("the worker {} as it started", ending(news).0)),
            Err(_) => Err(format!("the worker was not ready within {}", show_time(limit))),
        }
    }

    /// Waits until it and all its descendants are gone, and says how it ended and what CPU time
    /// they used.
    pub async fn ended(&self) -> (String, Duration) {
        ending(self.news().await)
    }

    pub fn kill(&self) {
        self.0.get_ref().hang_up();
    }

    async fn news(&self) -> Option<News> {
        loop {
            match self.0.async_io(Interest::READABLE, Socket::receive::<News, 0>).await {
                // It left its orders unread. Its news comes after this error.
                Err(error) if error.kind() == ErrorKind::ConnectionReset => {}
                result => return result.ok().map(|(news, [])| news),
            }
        }
    }
}

fn ending(news: Option<News>) -> (String, Duration) {
    match news {
        Some(News::Exited { status, cpu }) => (describe_exit(ExitStatus::from_raw(status)), cpu),
        _ => ("was lost with its supervisor".into(), Duration::ZERO),
    }
}
