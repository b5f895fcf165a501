//! One version of a workflow on its loop, as triggers see it.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tactus_engine::Engine;
use tactus_host::Linger;
use tactus_model::{Cause, Failure, Plan, RunId};
use tactus_mom::{Admission, Broker, Event, Share, Ticket};
use tactus_pool::{Health, Pools, Site};
use tactus_telemetry::Counters;
use tactus_trigger::Workflow;
use tokio::sync::{oneshot, watch};

use crate::journal::Journal;
use crate::pump::{Caller, Pump, State};

/// How long a version that must make way waits for bodies that are still coming in.
const LAST_CALL: Duration = Duration::from_secs(1);

/// What a loop needs to host a version.
pub(crate) struct Assignment {
    pub site: Arc<Site>,
    pub counters: Arc<Counters>,
    pub journal: Journal,
    /// It starts as the pools are to.
    pub health: watch::Sender<Health>,
}

/// The handle that routes and requests hold. When the last lets go, the version retires: its runs
/// finish, and then its workers stop.
pub(crate) struct Deployment {
    plan: Arc<Plan>,
    admission: Admission,
    state: Rc<RefCell<State>>,
}

impl Deployment {
    /// Starts its workers. Call it on the loop.
    pub fn start(assignment: Assignment, share: &Share, linger: Linger) -> Result<Self, String> {
        let Assignment { site, counters, journal, health } = assignment;
        let (plan, reserve, first) = (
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
        if reserve {
            admission.arena().lock_reserve();
        }
        let engine = Engine::new(plan.clone(), counters.clone());
        let broker = Broker::new(plan.clone(), share);
        let state = Rc::new(RefCell::new(State { engine, broker, retired: false, sleeping: None }));
        let pump = Pump {
            plan: plan.clone(),
            admission: admission.clone(),
            pools,
            signals,
            counters,
            journal,
            health,
            reports: Vec::new(),
            next_trim: None,
        };
        tokio::task::spawn_local(pump.run(state.clone(), linger));
        Ok(Self { plan, admission, state })
    }

    /// Retires it after a moment, whoever still holds it.
    pub fn retire_soon(&self) -> impl Future<Output = ()> + use<> {
        let state = Rc::downgrade(&self.state);
        async move {
            tokio::time::sleep(LAST_CALL).await;
            state.upgrade().into_iter().for_each(|state| state.borrow_mut().retire());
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
        let state = &mut *self.state.borrow_mut();
        state.engine.screen(Instant::now(), &mut state.broker)
    }

    fn make_room(&self) -> bool {
        let state = &mut *self.state.borrow_mut();
        state.wake();
        state.engine.make_room(Instant::now(), &mut state.broker)
    }

    async fn submit(
        &self,
        run: RunId,
        event: Event,
        deadline: Option<Duration>,
    ) -> Result<Event, Failure> {
        let (reply, result) = oneshot::channel();
        let ticket = {
            let state = &mut *self.state.borrow_mut();
            if state.retired {
                let detail =
                    "this version made way for another while the body came in; send it again";
                return Err(Failure {
                    cause: Cause::Unavailable,
                    stage: None,
                    detail: detail.into(),
                });
            }
            let caller = Caller { run, reply };
            let ticket =
                state.engine.submit(Instant::now(), event, deadline, caller, &mut state.broker)?;
            // The pump runs after the other connections that are ready, and deals them as a batch.
            state.wake();
            ticket
        };
        let mut waiting = Waiting { state: &self.state, ticket: Some(ticket) };
        let result = result.await;
        waiting.ticket = None;
        result.unwrap_or_else(|_| Err(Failure::at(0, Cause::Unavailable, "the node is stopping")))
    }
}

impl Drop for Deployment {
    fn drop(&mut self) {
        self.state.borrow_mut().retire();
    }
}

/// Abandons a run if its caller stops waiting.
struct Waiting<'a> {
    state: &'a RefCell<State>,
    ticket: Option<Ticket>,
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        if let Some(ticket) = self.ticket {
            let state = &mut *self.state.borrow_mut();
            state.engine.abandon(ticket, &mut state.broker);
            state.wake();
        }
    }
}
