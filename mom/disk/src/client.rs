//! What other threads hold of the store. Every call is a message to its keeper.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use anyhow::Result;
use tactus_model::{Problem, RunId};
use tactus_mom::backend::{Answer, Handout, Outcome, Receipt, Subscription, rules};
use tokio::sync::{mpsc, oneshot};

use crate::keeper::{Change, Note, Request};
use crate::tables::{Reader, Writer};
use crate::volume::explain;

pub(crate) type Reply<T> = oneshot::Sender<Result<T, Problem>>;

/// The way to the keeper.
#[derive(Clone)]
pub(crate) struct Line(pub mpsc::UnboundedSender<Request>);

impl Line {
    /// Once the store has closed, the request is dropped, and with it any way to reply.
    pub fn send(&self, request: Request) {
        drop(self.0.send(request));
    }

    pub fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Reader) -> Result<T> + Send + 'static,
    ) -> Answer<T> {
        self.ask(|reply| {
            Request::Read(Box::new(|reader| {
                drop(reply.send(reader.and_then(|reader| read(reader).map_err(explain))));
            }))
        })
    }

    /// `act` is told whether there is room for the `size` bytes that it adds. If it refuses with a
    /// [`Problem`] it must have changed nothing; any other error undoes the whole commit.
    pub fn change<T: Send + 'static>(
        &self,
        size: Option<usize>,
        act: impl FnOnce(&mut Writer, Result<(), Problem>) -> Result<T> + Send + 'static,
    ) -> Answer<T> {
        self.ask(|reply| {
            Request::Change(Box::new(Asked { size, act: Some(act), result: None, reply }))
        })
    }

    pub fn ask<T: Send + 'static>(&self, request: impl FnOnce(Reply<T>) -> Request) -> Answer<T> {
        let (reply, answer) = oneshot::channel();
        self.send(request(reply));
        Box::pin(async move { answer.await.unwrap_or_else(|_| Err(rules::closed())) })
    }
}

struct Asked<T, F> {
    size: Option<usize>,
    act: Option<F>,
    result: Option<Result<T, Problem>>,
    reply: Reply<T>,
}

impl<T: Send, F: FnOnce(&mut Writer, Result<(), Problem>) -> Result<T> + Send> Change
    for Asked<T, F>
{
    fn size(&self) -> Option<usize> {
        self.size
    }

    fn apply(&mut self, tables: &mut Writer, has_room: Result<(), Problem>) -> Result<()> {
        self.result = match self.act.take().map(|act| act(tables, has_room)) {
            Some(Err(error)) => Some(Err(error.downcast()?)),
            done => done.and_then(Result::ok).map(Ok),
        };
        Ok(())
    }

    fn conclude(self: Box<Self>, committed: Result<(), Problem>) {
        if let Some(result) = committed.err().map(Err).or(self.result) {
            drop(self.reply.send(result));
        }
    }
}

pub(crate) struct Subscriber {
    line: Line,
    workflow: String,
    id: u64,
}

impl Subscriber {
    pub fn new(line: Line, workflow: &str) -> Self {
        static MADE: AtomicU64 = AtomicU64::new(0);
        Self { line, workflow: workflow.into(), id: MADE.fetch_add(1, Relaxed) }
    }
}

impl Subscription for Subscriber {
    fn next(&mut self) -> Answer<Vec<Handout>> {
        self.line.ask(|reply| Request::Next {
            workflow: self.workflow.clone(),
            subscriber: self.id,
            reply,
        })
    }
}

impl Drop for Subscriber {
    fn drop(&mut self) {
        self.line.send(Request::Unsubscribe {
            workflow: std::mem::take(&mut self.workflow),
            subscriber: self.id,
        });
    }
}

/// A run that was handed out.
pub(crate) struct Slip {
    /// None once the run is finished.
    pub line: Option<Line>,
    pub run: RunId,
    pub begun: Arc<AtomicBool>,
}

impl Receipt for Slip {
    fn claim(&self) -> Answer<()> {
        let line = self.line.as_ref().expect("finishing a run consumes its receipt");
        line.ask(|reply| Request::Note(self.run, Note::Claim(reply)))
    }

    fn set_begun(&self, begun: bool) {
        self.begun.store(begun, Relaxed);
    }

    fn finish(mut self: Box<Self>, version: Option<u64>, result: Outcome) {
        if let Some(line) = self.line.take() {
            line.send(Request::Note(self.run, Note::Finish { version, result }));
        }
    }
}

impl Drop for Slip {
    fn drop(&mut self) {
        if let Some(line) = &self.line {
            line.send(Request::Note(self.run, Note::GiveBack { begun: self.begun.load(Relaxed) }));
        }
    }
}
