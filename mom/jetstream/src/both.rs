//! Two backends as one, for a node that had stored runs before it joined a cluster.

use std::future::poll_fn;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Poll, ready};
use std::time::Duration;

use tactus_model::{Listing, Problem, Record, RunId, Selection};
use tactus_mom::backend::{Answer, Backend, Handout, Intake, Stored, Subscription, rules};
use tokio::sync::watch;

/// Accepts runs into `new`. Those in `old` go on as before, even while `new` is down.
pub struct Both {
    /// The cluster's store.
    pub new: Arc<dyn Backend>,
    /// The node's own.
    pub old: Arc<dyn Backend>,
}

impl Both {
    /// The answer of the one that has the run.
    fn either<T: Send + 'static>(&self, ask: impl Fn(&dyn Backend) -> Answer<T>) -> Answer<T> {
        let (old, new) = (ask(&*self.old), ask(&*self.new));
        Box::pin(async {
            match old.await {
                Err(unknown) if unknown.status == 404 => new.await,
                Err(fault) if fault.status >= 500 => {
                    new.await.map_err(|why| if why.status == 404 { fault } else { why })
                }
                answer => answer,
            }
        })
    }
}

impl Backend for Both {
    fn accept(&self, intake: Intake) -> Answer<Record> {
        self.new.accept(intake)
    }

    /// While `new` is down it goes to `old`, so that a trigger need not wait for the quorum.
    fn bury(&self, intake: Intake, why: Problem) -> Answer<()> {
        let (new, old) = (self.new.bury(intake.clone(), why.clone()), self.old.clone());
        Box::pin(
            async move { if new.await.is_ok() { Ok(()) } else { old.bury(intake, why).await } },
        )
    }

    fn contend(&self, duty: &str) -> watch::Receiver<bool> {
        self.new.contend(duty)
    }

    fn subscribe(&self, workflow: &str) -> Box<dyn Subscription> {
        let sources = [&self.old, &self.new].map(|backend| backend.subscribe(workflow));
        Box::new(Merged { sources, asked: Arc::default() })
    }

    fn find(&self, run: RunId) -> Answer<Record> {
        self.either(|backend| backend.find(run))
    }

    fn read(&self, run: RunId) -> Answer<(Record, Stored)> {
        self.either(|backend| backend.read(run))
    }

    /// While `new` is down this lists the runs in `old`, and fails if there are none.
    fn list(&self, selection: Selection) -> Answer<Listing> {
        let limit = rules::limit(&selection);
        let (old, new) = (self.old.list(selection.clone()), self.new.list(selection));
        Box::pin(async move {
            let mut all = old.await?;
            let new = match new.await {
                Err(_) if all.unfinished + all.succeeded + all.failed > 0 => return Ok(all),
                new => new?,
            };
            all.unfinished += new.unfinished;
            all.succeeded += new.succeeded;
            all.failed += new.failed;
            all.runs.extend(new.runs);
            all.runs.sort_by_key(rules::rank);
            all.runs.truncate(limit);
            Ok(all)
        })
    }

    fn replay(&self, run: RunId, max_age: Option<Duration>) -> Answer<Record> {
        self.either(|backend| backend.replay(run, max_age))
    }

    fn discard(&self, run: RunId) -> Answer<()> {
        self.either(|backend| backend.discard(run))
    }

    fn abandon(&self, workflow: &str) -> Answer<()> {
        let (old, new) = (self.old.abandon(workflow), self.new.abandon(workflow));
        Box::pin(async { old.await.and(new.await) })
    }
}

/// What each source has been asked and has not yet answered. Only the subscriber's thread locks it.
type Asked = Mutex<[Option<Answer<Vec<Handout>>>; 2]>;

struct Merged {
    /// The old, then the new.
    sources: [Box<dyn Subscription>; 2],
    asked: Arc<Asked>,
}

fn lock(asked: &Asked) -> MutexGuard<'_, [Option<Answer<Vec<Handout>>>; 2]> {
    asked.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Subscription for Merged {
    fn next(&mut self) -> Answer<Vec<Handout>> {
        for (asked, source) in lock(&self.asked).iter_mut().zip(&mut self.sources) {
            asked.get_or_insert_with(|| source.next());
        }
        let asked = self.asked.clone();
        Box::pin(poll_fn(move |cx| {
            for slot in lock(&asked).iter_mut() {
                if let Some(Poll::Ready(answer)) = slot.as_mut().map(|next| next.as_mut().poll(cx))
                {
                    *slot = None;
                    return Poll::Ready(answer);
                }
            }
            Poll::Pending
        }))
    }

    fn recall(&mut self) -> Answer<()> {
        let (mut recall, asked) = (self.sources[1].recall(), self.asked.clone());
        Box::pin(poll_fn(move |cx| {
            let answer = ready!(recall.as_mut().poll(cx));
            *lock(&asked) = Default::default();
            Poll::Ready(answer)
        }))
    }
}

impl Drop for Merged {
    /// Runs in an answer that was never taken go back before the next subscriber gets any.
    fn drop(&mut self) {
        *lock(&self.asked) = Default::default();
    }
}
