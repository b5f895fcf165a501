use std::time::Duration;

use tactus_shm::Arena;

use super::*;

/// A two-segment workflow on virtual time, with the test in the place of the workers.
struct Rig {
    engine: Engine<&'static str>,
    broker: Broker,
    arena: Arena,
    start: Instant,
}

impl Rig {
    fn new() -> Self {
        let source = "name = 'w'\ndeadline = '5ms'\ntimeout = '1s'
            stage = [{ name = 'a', dlf = 'a', isolate = true }, { name = 'b', dlf = 'b' }]";
        let plan = Arc::new(Plan::parse(source).unwrap());
        let (engine, broker) = (Engine::new(plan.clone()), Broker::new(plan));
        Self { engine, broker, arena: Arena::new(1 << 30).unwrap(), start: Instant::now() }
    }

    fn at(&self, ms: u64) -> Instant {
        self.start + Duration::from_millis(ms)
    }

    fn submit(&mut self, ms: u64, caller: &'static str) -> Result<Ticket, Failure> {
        let buffer = || self.arena.allocate(1).unwrap();
        let event = Event { attributes: buffer(), body: buffer(), traced: false };
        self.engine.submit(self.at(ms), event, caller, &mut self.broker)
    }

    fn succeed(&mut self, ms: u64, message: Message) -> Option<Finished<&'static str>> {
        let report = Report { ticket: message.ticket, result: Ok((message.stage, message.event)) };
        self.engine.settle(self.at(ms), report, &mut self.broker)
    }

    fn serve(&mut self, ms: u64, segment: usize) -> Option<Finished<&'static str>> {
        let message = self.broker.take(segment).unwrap();
        self.succeed(ms, message)
    }
}

#[test]
fn the_run_that_is_due_first_is_served_first() {
    let mut rig = Rig::new();
    rig.submit(0, "older").unwrap();
    rig.submit(4, "newer").unwrap();
    let older = rig.broker.take(0).unwrap();
    assert!(rig.serve(5, 0).is_none());
    assert!(rig.succeed(6, older).is_none());
    let ended = [rig.serve(7, 1), rig.serve(8, 1)].map(|run| run.map(|r| (r.caller, r.late)));
    assert_eq!(ended, [Some(("older", true)), Some(("newer", false))]);
    assert!(rig.engine.is_idle());
}

#[test]
fn a_waiting_run_times_out_and_frees_its_event() {
    let mut rig = Rig::new();
    rig.submit(0, "caller").unwrap();
    assert_eq!(rig.engine.next_timeout(), Some(rig.at(1000)));
    assert!(rig.engine.expire(rig.at(999), &mut rig.broker, |_, _, _| None).is_none());
    let run = rig.engine.expire(rig.at(1000), &mut rig.broker, |_, _, _| None).unwrap();
    assert_eq!(run.result.unwrap_err().cause, Cause::TimedOut);
    assert_eq!(rig.arena.used(), 0);
}

#[test]
fn a_report_after_the_timeout_starts_nothing() {
    let mut rig = Rig::new();
    rig.submit(0, "caller").unwrap();
    let message = rig.broker.take(0).unwrap();
    rig.engine.expire(rig.at(1000), &mut rig.broker, |_, stage, _| Some(stage)).unwrap();
    assert!(rig.succeed(1001, message).is_none());
    assert!(rig.broker.peek(1).is_none());
}

#[test]
fn only_a_run_that_has_not_begun_is_abandoned() {
    let mut rig = Rig::new();
    let tickets = [rig.submit(0, "begun").unwrap(), rig.submit(0, "waiting").unwrap()];
    rig.serve(1, 0);
    tickets.into_iter().for_each(|ticket| rig.engine.abandon(ticket, &mut rig.broker));
    assert_eq!(rig.serve(2, 1).unwrap().caller, "begun");
    assert!(rig.engine.is_idle());
}

#[test]
fn the_backlog_is_bounded() {
    let mut rig = Rig::new();
    for _ in 0..MAX_RUNS {
        rig.submit(0, "caller").unwrap();
    }
    assert_eq!(rig.submit(0, "one more").unwrap_err().cause, Cause::Busy);
}
