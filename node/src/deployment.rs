//! One version of a workflow on its loop, as triggers see it.

use std::cell::RefCell;
use std::future::poll_fn;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use tactus_connect::{Accesses, Sinks, Surroundings};
use tactus_engine::{Engine, Outcome, Submission};
use tactus_host::Linger;
use tactus_model::{Cause, Failure, Plan, RunId, Timestamp};
use tactus_mom::backend::{Handout, Stored};
use tactus_mom::{Admission, Broker, Event, Keys, Share};
use tactus_pool::{Health, Pools, Site};
use tactus_relay::{Backend, Identity};
use tactus_telemetry::Counters;
use tactus_trigger::{Until, Workflow};
use tokio::sync::{oneshot, watch};

use crate::caller::{Caller, Way};
use crate::exchange::Exchange;
use crate::journal::Journal;
use crate::pump::{Pump, State};
use crate::tempo::Tempo;
use crate::traces::Tracer;

/// How long a version that must make way waits for bodies that are still coming in.
const LAST_CALL: Duration = Duration::from_secs(1);

/// Who writes to the log about sinks.
const SINK: &str = "(sink)";

/// What a loop needs to host a version.
pub(crate) struct Assignment {
    pub site: Arc<Site>,
    pub version: u64,
    pub identity: Identity,
    /// The one that `via` names.
    pub backend: Option<Backend>,
    pub keys: Keys,
    pub counters: Arc<Counters>,
    pub journal: Journal,
    pub accesses: Accesses,
    pub tracer: Option<Tracer>,
    /// It starts as the pools are to.
    pub health: watch::Sender<Health>,
}

/// The handle that routes and requests hold. When the last lets go, the version retires: its runs
/// finish, and then its workers stop.
pub(crate) struct Deployment {
    plan: Arc<Plan>,
    admission: Admission,
    counters: Arc<Counters>,
    tracer: Option<Tracer>,
    pub accesses: Accesses,
    /// The pump owns it, so that a request whose body is slow keeps no worker or lock alive.
    state: Weak<RefCell<State>>,
}

impl Deployment {
    /// Starts its workers. Call it on the loop.
    pub fn start(
        assignment: Assignment,
        share: &Share,
        exchange: &Exchange,
        surroundings: Rc<Surroundings>,
        linger: Linger,
    ) -> Result<Self, String> {
        let Assignment {
            site,
            version,
            identity,
            backend,
            keys,
            counters,
            journal,
            accesses,
            tracer,
            health,
        } = assignment;
        let (plan, is_realtime, first) = (
            site.plan.clone(),
            site.postings.iter().any(|posting| posting.realtime),
            health.borrow().clone(),
        );
        let made = Admission::new(&plan, share).and_then(|admission| {
            Ok((Pools::new(site, admission.arena().clone(), &first)?, admission))
        });
        let ((pools, signals), admission) = match made {
            Ok(parts) => parts,
            Err(error) => {
                let why = format!("cannot make the workflow's shared memory: {error}");
                health.send_replace(Health::Failing(why.clone()));
                return Err(why);
            }
        };
        if is_realtime {
            admission.arena().lock_reserve();
        }
        let engine = Engine::new(plan.clone(), counters.clone());
        let broker = Broker::new(plan.clone(), share, keys);
        let id = identity.id;
        let relay = exchange.relay(identity, backend, &admission).map(Box::new);
        let pen = journal.clone();
        let sinks = Sinks::start(
            plan.clone(),
            &accesses,
            surroundings,
            Rc::new(move |text| pen.note(SINK, text)),
        );
        let state = Rc::new(RefCell::new(State {
            journal,
            sinks,
            engine,
            broker,
            pools,
            relay,
            lingers: false,
            reports: Vec::new(),
            retired: false,
            refusing: false,
            sleeping: None,
            feeder: None,
        }));
        if state.borrow().relay.is_some() {
            exchange.register(id, &state);
        }
        let pump = Pump {
            version,
            plan: plan.clone(),
            admission: admission.clone(),
            signals,
            counters: counters.clone(),
            tracer: tracer.clone(),
            health,
            next_trim: None,
            emptied: None,
            // A real-time loop that stayed awake would keep an ordinary caller off its core.
            tempo: (!is_realtime).then(Tempo::default),
        };
        tokio::task::spawn_local(pump.run(state.clone(), linger));
        Ok(Self { plan, admission, counters, tracer, accesses, state: Rc::downgrade(&state) })
    }

    /// Says whether, once it retires, other nodes may still have runs of it.
    pub fn set_lingers(&self, lingers: bool) {
        self.with_state(|state| state.lingers = lingers);
    }

    /// Has its sinks give up soon on what they cannot deliver.
    pub fn hurry_sinks(&self) {
        self.with_state(|state| state.sinks.hurry());
    }

    /// Retires it after a moment, whoever still holds it.
    pub fn retire_soon(&self) -> impl Future<Output = ()> + use<> {
        let state = self.state.clone();
        async move {
            tokio::time::sleep(LAST_CALL).await;
            state.upgrade().into_iter().for_each(|state| state.borrow_mut().retire());
        }
    }

    fn caller(&self, run: RunId, event: &mut Event, way: Way) -> Caller {
        let span = self.tracer.as_ref().and_then(|tracer| tracer.begin(event));
        Caller { run, way, given: event.attributes.len(), span }
    }

    /// Unless it has retired.
    fn with_state<T>(&self, act: impl FnOnce(&mut State) -> T) -> Option<T> {
        let state = self.state.upgrade()?;
        let mut state = state.borrow_mut();
        (!state.retired).then(|| act(&mut state))
    }
}

/// For the feeder.
impl Deployment {
    /// Whether one more stored run would soon find a worker.
    pub fn is_hungry(&self) -> bool {
        self.with_state(|state| state.has_room_for_stored(&self.admission, false)) == Some(true)
    }

    /// Waits until it would; or, for one that `may_wait`, until it can at least be held.
    pub async fn room_for_stored(&self, may_wait: bool) {
        poll_fn(|cx| {
            let has_room = self.with_state(|state| {
                let has_room = state.has_room_for_stored(&self.admission, may_wait);
                state.feeder = (!has_room).then(|| (cx.waker().clone(), may_wait));
                has_room
            });
            // Once it has retired, its feeder is about to be stopped.
            if has_room == Some(true) { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }

    /// Sends a dead letter that is an output to the sink of that name.
    pub fn redeliver(&self, sink: &[u8], Handout { event, receipt, .. }: Handout) {
        let output = Stored { body: event.body.clone(), ..Stored::default() };
        let Some(sent) = self.with_state(|state| state.sinks.redeliver(sink, event)) else {
            return;
        };
        receipt.set_begun(true);
        let state = self.state.clone();
        tokio::task::spawn_local(async move {
            receipt.finish(None, sent.await.map(|()| Some(output)));
            state.upgrade().into_iter().for_each(|state| state.borrow_mut().wake());
        });
    }

    pub fn resume(&self, handout: Handout, mut submission: Submission) {
        let Handout { run, accepted, terms, receipt, .. } = handout;
        let caller = self.caller(run, &mut submission.event, Way::Stored(receipt));
        let stored = (Timestamp::now().since(accepted), terms.delivery);
        self.with_state(|state| {
            state.engine.resume(Instant::now(), submission, stored, caller, &mut state.broker);
            state.wake();
        });
    }

    /// Gives the stored runs that have not begun back to the backend.
    pub fn return_stored(&self) {
        if let Some(state) = self.state.upgrade() {
            let state = &mut *state.borrow_mut();
            for caller in state.engine.return_stored(&mut state.broker) {
                let Way::Stored(receipt) = caller.way else { continue };
                receipt.set_begun(false);
            }
            state.wake();
        }
    }
}

impl Workflow for Deployment {
    fn plan(&self) -> &Plan {
        &self.plan
    }

    fn admission(&self) -> &Admission {
        &self.admission
    }

    fn screen(&self) -> Result<(), Failure> {
        let screen = |state: &mut State| {
            state.refusing.then(|| state.engine.screen(Instant::now(), &mut state.broker))
        };
        self.with_state(screen).flatten().unwrap_or(Ok(()))
    }

    fn make_room(&self) -> bool {
        let make_room = |state: &mut State| {
            state.wake();
            state.engine.make_room(Instant::now(), &mut state.broker)
        };
        self.with_state(make_room).unwrap_or(false)
    }

    fn has_room(&self) -> bool {
        self.with_state(|state| {
            state.broker.waiting() < state.broker.room_for_stored() && !state.sinks.is_crowded()
        }) == Some(true)
    }

    fn counters(&self) -> &Counters {
        &self.counters
    }

    fn note(&self, author: &str, text: String) {
        self.with_state(|state| state.journal.note(author, text));
    }

    fn submit(
        &self,
        run: RunId,
        mut submission: Submission,
        until: Until,
    ) -> impl Future<Output = Outcome> {
        let (reply, result) = oneshot::channel();
        let submitted = self.with_state(|state| {
            let (now, caller) =
                (Instant::now(), self.caller(run, &mut submission.event, Way::Reply(reply, until)));
            let ticket = state.engine.submit(now, submission, caller, &mut state.broker);
            state.refusing = ticket.is_err();
            ticket.inspect(|_| {
                // With more segments, the later ones would get smaller batches and no head start.
                if self.plan.segments.len() == 1 {
                    state.deal_early(now);
                }
                state.wake();
            })
        });
        let gone = "this version made way for another while the body came in; send it again";
        let ticket = submitted.unwrap_or_else(|| Err(unavailable(gone)));
        let waiting = ticket.map(|ticket| Waiting { deployment: self, ticket: Some(ticket) });
        async move {
            let mut waiting = waiting?;
            let result = result.await;
            waiting.ticket = None;
            result.unwrap_or_else(|_| Err(unavailable("the node is stopping")))
        }
    }
}

fn unavailable(detail: &str) -> Failure {
    Failure { cause: Cause::Unavailable, stage: None, detail: detail.into() }
}

impl Drop for Deployment {
    fn drop(&mut self) {
        self.with_state(State::retire);
    }
}

/// Abandons a run if its caller stops waiting.
struct Waiting<'a> {
    deployment: &'a Deployment,
    ticket: Option<u64>,
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        if let Some(ticket) = self.ticket
            && let Some(state) = self.deployment.state.upgrade()
        {
            let state = &mut *state.borrow_mut();
            state.engine.abandon(ticket, &mut state.broker);
            state.wake();
        }
    }
}
