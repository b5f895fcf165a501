//! The broker's [`Backend`] on the local disk: one embedded database, and one thread that commits
//! all that has been asked for since its last commit, with one flush.

mod client;
mod feeds;
mod keeper;
mod tables;
mod volume;

use std::io;
use std::path::PathBuf;
use std::thread;
use std::time::Duration;

use tactus_model::{Listing, Problem, Record, RunId, Selection};
use tactus_mom::backend::{Answer, Backend, Intake, Stored, Subscription};
use tokio::runtime::Builder;
use tokio::sync::{mpsc, oneshot, watch};

use crate::client::{Line, Subscriber};
use crate::keeper::{Keeper, Request};
use crate::volume::Volume;

/// The stored runs of a node.
pub struct Disk(Line);

impl Disk {
    /// Opens the store in `folder`, or makes it. That happens on its own thread, so a long check
    /// after a crash holds up only the calls that need the store.
    pub fn open(folder: PathBuf) -> io::Result<Self> {
        let (requests, received) = mpsc::unbounded_channel();
        let runtime = Builder::new_current_thread().enable_time().build()?;
        let keeper = Keeper::new(Volume::new(folder), Line(requests.clone()));
        thread::Builder::new()
            .name("store".into())
            .spawn(move || runtime.block_on(keeper.run(received)))?;
        Ok(Self(Line(requests)))
    }

    /// Commits all that it has been told, and closes the database so that the next start need not check it.
    pub async fn close(&self) {
        let (closed, done) = oneshot::channel();
        self.0.send(Request::Close(closed));
        let _ = done.await;
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        self.0.send(Request::Close(oneshot::channel().0));
    }
}

impl Backend for Disk {
    fn accept(&self, intake: Intake) -> Answer<Record> {
        let size = intake.event.attributes.len() + intake.event.body.len();
        self.0.change(Some(size), move |tables, has_room| tables.accept(&intake, has_room))
    }

    fn bury(&self, intake: Intake, why: Problem) -> Answer<()> {
        let size = intake.event.attributes.len() + intake.event.body.len();
        self.0.change(Some(size), move |tables, has_room| {
            tables.accept(&intake, has_room)?;
            tables.finish(intake.run, None, &Err(why))
        })
    }

    fn contend(&self, _: &str) -> watch::Receiver<bool> {
        watch::channel(true).1
    }

    fn subscribe(&self, workflow: &str) -> Box<dyn Subscription> {
        Box::new(Subscriber::new(self.0.clone(), workflow))
    }

    fn find(&self, run: RunId) -> Answer<Record> {
        self.0.read(move |reader| reader.record(run))
    }

    fn read(&self, run: RunId) -> Answer<(Record, Stored)> {
        self.0.read(move |reader| Ok((reader.record(run)?, reader.event(run)?)))
    }

    fn list(&self, selection: Selection) -> Answer<Listing> {
        self.0.read(move |reader| reader.list(&selection))
    }

    fn replay(&self, run: RunId, max_age: Option<Duration>) -> Answer<Record> {
        self.0.change(None, move |tables, _| tables.replay(run, max_age))
    }

    fn discard(&self, run: RunId) -> Answer<()> {
        self.0.change(None, move |tables, _| tables.discard(run))
    }

    fn abandon(&self, workflow: &str) -> Answer<()> {
        self.0.ask(|reply| Request::Abandon { workflow: workflow.into(), reply })
    }
}
