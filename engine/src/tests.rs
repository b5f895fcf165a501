use tactus_mom::{Admission, Exit, Fault, Handled, Keys, Share};

use super::*;

const ONE: &str = "[{ name = 'a', dlf = 'a' }]";
const TWO: &str = "[{ name = 'a', dlf = 'a', isolate = true }, { name = 'b', dlf = 'b' }]";
const LOWERED: &str = "[{ name = 'a', dlf = 'a' }, { name = 'b', dlf = 'b', qos = 'best-effort' }]";

/// A workflow on virtual time, in milliseconds, with the test in the place of the workers.
struct Rig {
    engine: Engine<u64>,
    broker: Broker,
    admission: Admission,
    start: Instant,
}

impl Rig {
    fn new(keys: &str, stages: &str) -> Self {
        let source =
            format!("name = 'w'\nqos = 'strict'\ntimeout = '1s'\n{keys}\nstage = {stages}");
        let (plan, share) = (Arc::new(Plan::parse(&source).unwrap()), Share::default());
        Self {
            admission: Admission::new(&plan, &share).unwrap(),
            engine: Engine::new(plan.clone(), Arc::new(Counters::new(2, 2))),
            broker: Broker::new(plan, &share, Keys::default()),
            start: Instant::now(),
        }
    }

    fn at(&self, ms: u64) -> Instant {
        self.start + Duration::from_millis(ms)
    }

    fn submit_due(&mut self, ms: u64, caller: u64, deadline: Option<u64>) -> Result<u64, Failure> {
        let submission =
            Submission { deadline: deadline.map(Duration::from_millis), ..self.submission("") };
        self.engine.submit(self.at(ms), submission, caller, &mut self.broker)
    }

    fn submit(&mut self, ms: u64, caller: u64) -> Result<u64, Failure> {
        self.submit_due(ms, caller, None)
    }

    fn take(&mut self, ms: u64, segment: usize) -> Option<Message> {
        self.broker.take(segment, self.at(ms)).map(|message| *message)
    }

    fn succeed(&mut self, ms: u64, took: u64, Message { ticket, course, event, .. }: Message) {
        let result = Ok(Handled {
            stage: course.stage,
            exit: Exit::Rule(0),
            event,
            took: Duration::from_millis(took),
        });
        self.engine.settle(
            self.at(ms),
            Report { ticket, steps: course.steps, result },
            &mut self.broker,
        );
    }

    fn fail(&mut self, ms: u64, Message { ticket, course, event, .. }: Message) {
        let failure = Failure::at(course.stage, Cause::Failed, "as asked");
        let result = Err(Fault { failure, input: Some(event) });
        self.engine.settle(
            self.at(ms),
            Report { ticket, steps: course.steps, result },
            &mut self.broker,
        );
    }

    fn submission(&self, key: &str) -> Submission {
        let buffer = || self.admission.attach(b"x").unwrap();
        let key = (!key.is_empty()).then(|| Key::new(key.as_bytes()));
        Submission { event: Event::new(buffer(), buffer(), false), deadline: None, key, due: None }
    }

    fn resume(&mut self, ms: u64, caller: u64, age: u64) {
        let stored = (Duration::from_millis(age), Delivery::AtLeastOnce);
        self.engine.resume(self.at(ms), self.submission(""), stored, caller, &mut self.broker);
        self.broker.release_due(self.at(ms));
    }

    fn serve(&mut self, ms: u64, segment: usize) {
        let message = self.take(ms, segment).unwrap();
        self.succeed(ms, 0, message);
    }

    fn expire(&mut self, ms: u64) {
        self.engine.expire(self.at(ms), &mut self.broker, |_, _, _, _| None);
    }

    /// Each run that has ended, with the status that its caller gets.
    fn ended(&mut self) -> Vec<(u64, u16)> {
        let status = |failure: Failure| failure.refusal().status;
        self.engine
            .finished()
            .map(|run| (run.caller, run.result.map_or_else(status, |_| 200)))
            .collect()
    }
}

#[test]
fn each_order_picks_its_own_next_event() {
    for (order, expected) in [("fifo", [1, 2, 3]), ("lifo", [3, 2, 1]), ("deadline", [2, 3, 1])] {
        let mut rig = Rig::new(&format!("queue.order = '{order}'"), ONE);
        for (caller, deadline) in [(1, None), (2, Some(5)), (3, Some(9))] {
            rig.submit_due(caller, caller, deadline).unwrap();
        }
        (0..3).for_each(|_| rig.serve(10, 0));
        assert_eq!(rig.ended(), expected.map(|caller| (caller, 200)), "{order}");
        assert_eq!(rig.engine.counters.late.get(), 1);
    }
}

#[test]
fn an_older_run_keeps_its_place_at_the_next_segment() {
    let mut rig = Rig::new("", TWO);
    rig.submit(0, 1).unwrap();
    rig.submit(4, 2).unwrap();
    let older = rig.take(4, 0).unwrap();
    rig.serve(5, 0);
    rig.succeed(6, 0, older);
    (0..2).for_each(|_| rig.serve(7, 1));
    assert_eq!(rig.ended(), [(1, 200), (2, 200)]);
    assert!(rig.engine.is_idle());
}

#[test]
fn a_full_queue_rejects_the_new_or_drops_the_oldest() {
    for (full, third, ended) in [("reject", false, vec![]), ("drop-oldest", true, vec![(1, 429)])] {
        let mut rig = Rig::new(&format!("queue = {{ depth = 2, full = '{full}' }}"), ONE);
        assert_eq!([1, 2, 3].map(|caller| rig.submit(0, caller).is_ok()), [true, true, third]);
        assert_eq!((rig.ended(), rig.engine.counters.refused.get()), (ended, 1));
    }
}

#[test]
fn a_slow_lower_class_fills_only_its_own_queue_and_ends_the_deadline() {
    let mut rig = Rig::new("deadline = '5ms'\nconcurrency = 1\nqueue.depth = 2", LOWERED);
    for caller in 1..=4 {
        rig.submit(0, caller).unwrap();
        rig.serve(1, 0);
    }
    rig.serve(900, 1);
    assert_eq!(rig.ended(), [(3, 429), (4, 429), (1, 200)]);
    assert_eq!(rig.engine.counters.late.get(), 0);
}

#[test]
fn concurrency_counts_whole_runs() {
    let mut rig = Rig::new("concurrency = 1", TWO);
    rig.submit(0, 1).unwrap();
    rig.submit(0, 2).unwrap();
    rig.serve(1, 0);
    assert!(rig.take(1, 0).is_none() && rig.broker.is_held_back(0));
    rig.serve(2, 1);
    assert!(rig.take(2, 0).is_some());
}

#[test]
fn a_rate_allows_one_period_at_once_and_says_when_to_come_back() {
    let mut rig = Rig::new("rate = '2/min'", ONE);
    assert!(rig.submit(0, 1).is_ok() && rig.submit(0, 2).is_ok());
    assert_eq!(rig.submit(10_500, 3).unwrap_err().cause, Cause::Busy { retry_after: 20 });
    assert!(rig.submit(30_001, 4).is_ok() && rig.submit(30_001, 5).is_err());
}

/// One worker that takes 50 ms, and an event every 10 ms.
#[test]
fn under_overload_the_worker_only_does_work_that_counts() {
    let mut rig = Rig::new("", ONE);
    let (mut at_work, mut refused_at_once) = (None, 0);
    for ms in (0..10_000).step_by(10) {
        refused_at_once += usize::from(rig.submit(ms, ms).is_err());
        if let Some((_, message)) = at_work.take_if(|(began, _)| ms == *began + 50) {
            rig.succeed(ms, 50, message);
        }
        rig.expire(ms);
        at_work = at_work.or_else(|| Some((ms, rig.take(ms, 0)?)));
    }
    let ended = rig.ended();
    let count = |status| ended.iter().filter(|run| run.1 == status).count();
    assert_eq!((count(200), count(504)), (199, 0));
    assert!(refused_at_once > 10 * count(429), "{refused_at_once} at once, {} late", count(429));
}

#[test]
fn one_slow_run_does_not_get_the_next_refused() {
    let mut rig = Rig::new("", TWO);
    rig.submit(0, 1).unwrap();
    rig.serve(0, 0);
    let slow = rig.take(0, 1).unwrap();
    rig.succeed(850, 850, slow);
    rig.submit(1000, 2).unwrap();
    rig.serve(1200, 0);
    rig.expire(1200);
    rig.serve(1201, 1);
    assert_eq!(rig.ended(), [(1, 200), (2, 200)]);
}

#[test]
fn a_waiting_run_times_out_and_frees_its_event() {
    let mut rig = Rig::new("", TWO);
    rig.submit(0, 1).unwrap();
    assert_eq!(rig.engine.next_expiry(&rig.broker), Some(rig.at(1000)));
    rig.expire(999);
    assert_eq!(rig.ended(), []);
    rig.expire(1000);
    assert_eq!(rig.ended(), [(1, 504)]);
    assert_eq!(rig.admission.arena().used(), 0);
}

#[test]
fn a_report_after_the_timeout_starts_nothing() {
    let mut rig = Rig::new("", TWO);
    rig.submit(0, 1).unwrap();
    let message = rig.take(0, 0).unwrap();
    rig.expire(1000);
    rig.succeed(1001, 1001, message);
    assert_eq!((rig.ended(), rig.broker.waiting()), (vec![(1, 504)], 0));
}

#[test]
fn only_a_run_that_has_not_begun_is_abandoned() {
    let mut rig = Rig::new("", TWO);
    let tickets = [1, 2].map(|caller| rig.submit(0, caller).unwrap());
    rig.serve(1, 0);
    tickets.into_iter().for_each(|ticket| rig.engine.abandon(ticket, &mut rig.broker));
    rig.serve(2, 1);
    assert_eq!(rig.ended(), [(1, 200)]);
    assert!(rig.engine.is_idle());
}

#[test]
fn pauses_double_with_jitter_until_the_attempts_are_used_up() {
    let mut rig =
        Rig::new("", "[{ name = 'a', dlf = 'a', retry = { attempts = 4, backoff = '20ms' } }]");
    rig.submit(0, 1).unwrap();
    let mut attempts = Vec::new();
    for ms in 0..999 {
        rig.expire(ms);
        if let Some(message) = rig.take(ms, 0) {
            attempts.push(ms);
            rig.fail(ms, message);
        }
    }
    assert_eq!((attempts.len(), rig.ended()), (4, vec![(1, 502)]));
    for (pair, least) in attempts.windows(2).zip([20, 40, 80]) {
        assert!((least..=least * 3 / 2).contains(&(pair[1] - pair[0])), "{attempts:?}");
    }
}

#[test]
fn a_retry_that_the_timeout_would_cut_off_goes_to_the_catch_at_once() {
    let stages =
        "[{ name = 'a', dlf = 'a', retry.backoff = '2s', catch = 'b' }, { name = 'b', dlf = 'b' }]";
    let mut rig = Rig::new("", stages);
    rig.submit(0, 1).unwrap();
    let message = rig.take(0, 0).unwrap();
    rig.fail(1, message);
    assert_eq!(rig.take(1, 0).unwrap().course.stage, 1);
}

#[test]
fn a_run_that_has_begun_never_waits_behind_one_that_a_limit_holds_back() {
    let stages = "[{ name = 'a', dlf = 'a', next = 'a' }]";
    let mut rig = Rig::new("concurrency = 1\nqueue.order = 'lifo'\nmax_steps = 3", stages);
    rig.submit(0, 1).unwrap();
    rig.serve(0, 0);
    rig.submit(0, 2).unwrap();
    (0..2).for_each(|_| rig.serve(1, 0));
    assert_eq!(rig.ended(), [(1, 502)]);
}

#[test]
fn a_key_is_held_until_the_worker_of_a_run_that_timed_out_is_gone() {
    let mut rig = Rig::new("", ONE);
    for (ms, caller, key) in [(0, 1, "k"), (500, 2, "k"), (500, 3, "other")] {
        rig.engine.submit(rig.at(ms), rig.submission(key), caller, &mut rig.broker).unwrap();
    }
    let first = rig.take(500, 0).unwrap();
    rig.serve(500, 0);
    rig.expire(1000);
    assert!(rig.take(1000, 0).is_none());
    drop(first);
    rig.expire(1001);
    rig.serve(1001, 0);
    assert_eq!(rig.ended(), [(3, 200), (1, 504), (2, 200)]);
}

#[test]
fn a_stored_run_takes_no_callers_place_and_its_clock_runs_only_at_work() {
    let mut rig = Rig::new("queue = { depth = 1, full = 'drop-oldest' }", TWO);
    rig.resume(0, 1, 0);
    rig.submit(0, 2).unwrap();
    rig.expire(5000);
    assert_eq!(rig.ended(), [(2, 504)]);
    let begin = |rig: &mut Rig, ms, segment| {
        let message = rig.take(ms, segment).unwrap();
        rig.broker.hand_over(&message);
        rig.engine.follow_stored(rig.at(ms), &mut rig.broker, |_, _, _| {});
        message
    };
    let first = begin(&mut rig, 5000, 0);
    rig.succeed(5400, 400, first);
    rig.expire(9000);
    let _second = begin(&mut rig, 9000, 1);
    rig.expire(9599);
    assert_eq!(rig.ended(), []);
    rig.expire(9600);
    assert_eq!(rig.ended(), [(1, 504)]);
}

#[test]
fn max_age_discards_only_what_has_not_begun() {
    let mut rig = Rig::new("max_age = '100ms'", TWO);
    for (caller, age) in [(1, 100), (2, 60), (3, 50)] {
        rig.resume(0, caller, age);
    }
    rig.serve(0, 0);
    rig.expire(50);
    rig.serve(500, 1);
    assert_eq!(rig.ended(), [(1, 504), (3, 504), (2, 200)]);
}

#[test]
fn a_failed_branch_stops_its_siblings_and_frees_the_arena() {
    let stages = "[{ name = 'a', dlf = 'a', next.all = ['b', 'c', 'd'] }, { name = 'b', dlf = 'a' }, { name = 'c', dlf = 'a' }, { name = 'd', dlf = 'a' }]";
    let mut rig = Rig::new("", stages);
    rig.submit(0, 1).unwrap();
    rig.serve(0, 0);
    assert_eq!(rig.broker.waiting(), 1);
    let (failing, at_work) = (rig.take(0, 0).unwrap(), rig.take(0, 1).unwrap());
    assert_eq!(failing.event.body.range(), at_work.event.body.range());
    rig.fail(1, failing);
    let mut stopped = Vec::new();
    rig.engine.expire(rig.at(1), &mut rig.broker, |ticket, _, how, _| {
        stopped.push((ticket, how));
        None
    });
    assert_eq!((stopped, rig.ended()), (vec![(at_work.ticket, Stop::Soon)], vec![(1, 502)]));
    rig.succeed(2, 0, at_work);
    assert_eq!((rig.broker.waiting(), rig.admission.arena().used()), (0, 0));
}

#[test]
fn the_rate_paces_stored_runs_as_they_begin_and_leaves_callers_their_part() {
    let mut rig = Rig::new("rate = '4/s'", ONE);
    for caller in 0..9 {
        let stored = (Duration::ZERO, Delivery::AtLeastOnce);
        rig.engine.resume(rig.at(0), rig.submission("k"), stored, caller, &mut rig.broker);
    }
    rig.expire(0);
    let slow = rig.take(0, 0).unwrap();
    rig.succeed(5000, 0, slow);
    let mut began = Vec::new();
    for ms in 5000..6000 {
        rig.expire(ms);
        began.extend(
            rig.take(ms, 0).map(|message| rig.succeed(ms, 0, message)).map(|()| ms / 50 * 50),
        );
    }
    assert_eq!(began, [5000, 5000, 5250, 5500, 5750]);
    assert!(rig.submit(6000, 9).is_ok());
}

#[test]
fn a_run_of_a_singleton_does_not_wait_for_the_version_that_waits_for_it() {
    let (keys, share) = (Keys::default(), Share::default());
    let [mut old, mut new] = [(); 2].map(|()| {
        let rig = Rig::new("singleton = true", ONE);
        Rig { broker: Broker::new(rig.engine.plan.clone(), &share, keys.clone()), ..rig }
    });
    for rig in [&mut new, &mut old] {
        rig.engine.submit(rig.at(0), rig.submission("k"), 1, &mut rig.broker).unwrap();
    }
    old.serve(0, 0);
    new.serve(0, 0);
}

#[test]
fn an_element_that_a_worker_takes_further_fails_its_run() {
    let mut rig = Rig::new("", "[{ name = 'a', dlf = 'a', each = true }]");
    rig.submit(0, 1).unwrap();
    // First the array, and then its element as if that were an array too, one step on.
    for steps in [0, 1] {
        let Message { ticket, event, .. } = rig.take(0, 0).unwrap();
        let exit = Exit::Elements(rig.admission.attach(&[0; 8]).unwrap());
        let result = Ok(Handled { stage: 0, exit, event, took: Duration::ZERO });
        rig.engine.settle(rig.at(0), Report { ticket, steps, result }, &mut rig.broker);
    }
    let failure = rig.engine.finished().next().unwrap().result.unwrap_err();
    assert_eq!(failure.detail, "the worker took an element past its stage");
}
