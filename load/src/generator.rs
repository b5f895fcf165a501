//! The event loop that joins the schedule to the connections.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;
use std::{io, panic};

use rustix::buffer::spare_capacity;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::io::Errno;
use rustix::time::{self, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};

use crate::connection::Connection;
use crate::plan::{MAX_TIME, Pace, Plan};
use crate::remote::Remote;
use crate::report::Report;
use crate::schedule::{SECOND, Schedule};
use crate::stream::Stream;
use crate::tally::Tally;
use crate::thread;

const TIMER: u64 = u64::MAX;
const STOP: u64 = u64::MAX - 1;
/// How long a run that is stopped waits for its replies.
const GRACE: u64 = SECOND;
/// How long a closed loop waits after it has failed to connect, so that it does not spin.
const RETRY: u64 = SECOND / 100;
/// The most reads between two looks at the schedule.
const BATCH: usize = 64;
const READ_BYTES: usize = 64 << 10;

/// A run that is ready to start.
pub struct Generator {
    plan: Plan,
    schedule: Schedule,
    tally: Tally,
    poller: OwnedFd,
    /// `None` where a connection has closed. It is opened again when a request needs it.
    slots: Vec<Option<Connection>>,
    /// The slots with no request. The last used is the next, as its memory is still in the cache.
    free: Vec<usize>,
    remote: Arc<Remote>,
    stopped: bool,
    start: u64,
    /// When patience runs out.
    end: u64,
}

impl Generator {
    /// Checks the plan and opens every connection, so that no request is charged for a handshake.
    pub fn connect(plan: Plan) -> io::Result<Self> {
        plan.check()?;
        let poller = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        let remote = Arc::new(Remote::new()?);
        epoll::add(&poller, &remote.bell, EventData::new_u64(STOP), EventFlags::IN)?;
        let open = |slot| {
            let stream =
                Stream::open(plan.address, plan.tls.as_ref(), plan.patience).map_err(|error| {
                    let what = format!("cannot open connection {} to {}", slot + 1, plan.address);
                    io::Error::new(error.kind(), format!("{what}: {error}"))
                })?;
            Connection::watch(stream, &poller, slot).map(Some)
        };
        Ok(Self {
            slots: (0..plan.connections).map(open).collect::<io::Result<_>>()?,
            // The first opened is used first: the server may not have accepted the last yet.
            free: (0..plan.connections).rev().collect(),
            schedule: Schedule::new(plan.pace, nanos(plan.duration), nanos(plan.tick)),
            tally: Tally::new(nanos(plan.duration), plan.deadline.map(nanos)),
            end: nanos(plan.duration) + nanos(plan.patience),
            poller,
            plan,
            remote,
            stopped: false,
            start: 0,
        })
    }

    /// For other threads to watch the run and to stop it.
    pub fn remote(&self) -> Arc<Remote> {
        self.remote.clone()
    }

    /// Runs the plan on a thread of its own, so that the caller's scheduling policy never changes.
    ///
    /// What the server does wrong is in the report. An error means that the generator could not run.
    pub fn run(mut self) -> io::Result<Report> {
        let running = std::thread::Builder::new().name("load".into()).spawn(move || {
            self.plan.priority.map(thread::become_real_time).transpose()?;
            let cpu_time = thread::cpu_time();
            self.start = thread::now();
            self.drive()?;
            let now = self.now();
            let cpu_share = (thread::cpu_time() - cpu_time) as f64 / now as f64;
            let unanswered = self.slots.iter().flatten().filter_map(Connection::turn).count();
            let report = self.tally.report(unanswered as u64, cpu_share, now);
            // Thousands of sockets take a while to close, which is no work for a real-time thread.
            io::Result::Ok((report, self.slots))
        })?;
        let (report, _) = running.join().unwrap_or_else(|cause| panic::resume_unwind(cause))?;
        Ok(report)
    }

    fn now(&self) -> u64 {
        thread::now() - self.start
    }

    fn drive(&mut self) -> io::Result<()> {
        // The timeout of `epoll_wait` counts whole milliseconds.
        let timer = time::timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?;
        epoll::add(&self.poller, &timer, EventData::new_u64(TIMER), EventFlags::IN)?;
        let mut alarm = None;
        let mut caught_up = true;
        let mut events = Vec::with_capacity(BATCH);
        let mut buffer = vec![0; READ_BYTES];

        loop {
            let first_new = self.release();
            self.send_released(first_new);
            self.remote.publish(self.tally.progress());
            if self.is_over() {
                return Ok(());
            }
            // Setting the timer also clears it, so it is never read.
            let wake = self.next_look();
            if alarm.replace(wake) != Some(wake) {
                set(&timer, self.start + wake)?;
            }
            // On a tick, the replies are read together too. Waking for each would preempt the server
            // once for each, and bill it for a switch that a client on another machine does not cause.
            if caught_up && !self.plan.tick.is_zero() {
                let next = wake.min(self.now() + nanos(self.plan.tick));
                std::thread::sleep(Duration::from_nanos(next.saturating_sub(self.now())));
            }
            match epoll::wait(&self.poller, spare_capacity(&mut events), None) {
                Ok(_) | Err(Errno::INTR) => {}
                Err(error) => return Err(error.into()),
            }
            caught_up = events.len() < BATCH;
            for event in events.drain(..) {
                match (event.data.u64(), event.flags) {
                    (TIMER, _) => {}
                    (STOP, _) => self.stop()?,
                    (slot, EventFlags::OUT) => self.write(slot as usize),
                    (slot, _) => self.read(slot as usize, &mut buffer),
                }
            }
        }
    }

    /// Takes in a request to stop: what is in flight has a moment to end, and no more is sent.
    fn stop(&mut self) -> io::Result<()> {
        epoll::delete(&self.poller, &self.remote.bell)?;
        self.release();
        let now = self.now();
        self.schedule.stop();
        self.tally.stop(now);
        self.end = self.end.min(now + GRACE);
        self.stopped = true;
        Ok(())
    }

    fn is_over(&self) -> bool {
        let is_idle = self.free.len() == self.slots.len();
        self.schedule.ends_with(self.tally.ended())
            || self.stopped && is_idle
            || self.now() >= self.end
    }

    /// Returns the number from which the requests are newly due.
    fn release(&mut self) -> u64 {
        let now = self.now();
        let free = if self.remote.is_stopped() { 0 } else { self.free.len() };
        let numbers = self.schedule.release(now, free);
        let unplaced = self.schedule.backlog().saturating_sub(self.free.len() as u64);
        self.tally.held_back(unplaced.min(numbers.end - numbers.start));
        for number in numbers.clone() {
            self.tally.released(self.schedule.due(number), now);
        }
        numbers.start
    }

    fn send_released(&mut self, first_new: u64) {
        while let Some(&slot) = self.free.last()
            && !self.remote.is_stopped()
            && self.now() < self.end
            && let Some(turn) = self.schedule.take()
        {
            if turn.number >= first_new {
                self.tally.sending(turn.due, self.now());
            }
            let reopen = || {
                let stream = Stream::reopen(self.plan.address, self.plan.tls.as_ref())?;
                Connection::watch(stream, &self.poller, slot)
            };
            match self.slots[slot].take().map_or_else(reopen, Ok) {
                Ok(connection) => {
                    self.free.pop();
                    self.slots[slot].insert(connection).begin(turn);
                    self.write(slot);
                }
                Err(error) => self.tally.failed(&error, self.now()),
            }
        }
    }

    /// When to look at the schedule again, if no socket stirs before.
    fn next_look(&self) -> u64 {
        let Some(release) = self.schedule.next_release() else { return self.end };
        // A closed loop has a connection free only if it could not send on it.
        if self.plan.pace == Pace::Closed && !self.free.is_empty() {
            return release.min(self.now() + RETRY);
        }
        release
    }

    fn write(&mut self, slot: usize) {
        let Some(connection) = &mut self.slots[slot] else { return };
        let Some(turn) = connection.turn() else { return };
        let request = &self.plan.requests[turn.number as usize % self.plan.requests.len()];
        match connection.write(&request.0, &self.poller) {
            Ok(true) => self.tally.sent(self.now()),
            Ok(false) => {}
            Err(error) => self.fail(slot, &error),
        }
    }

    fn read(&mut self, slot: usize, buffer: &mut [u8]) {
        let Some(connection) = &mut self.slots[slot] else { return };
        match (connection.turn(), connection.read(buffer)) {
            (Some(turn), Ok(Some(reply))) => {
                self.tally.answered(reply.status, turn.due, self.now());
                self.free.push(slot);
                if !reply.keep_alive {
                    self.slots[slot] = None;
                }
            }
            (_, Ok(_)) if connection.must_answer() => self.write(slot),
            (_, Ok(_)) => {}
            (_, Err(error)) => self.fail(slot, &error),
        }
    }

    /// A server may close an idle connection, so only one with a request on it is an error.
    fn fail(&mut self, slot: usize, error: &io::Error) {
        if self.slots[slot].take().is_some_and(|connection| connection.turn().is_some()) {
            self.tally.failed(error, self.now());
            self.free.push(slot);
        }
    }
}

fn set(timer: &OwnedFd, time: u64) -> io::Result<()> {
    let it_value = Timespec { tv_sec: (time / SECOND) as _, tv_nsec: (time % SECOND) as _ };
    let once = Itimerspec { it_value, it_interval: Timespec::default() };
    time::timerfd_settime(timer, TimerfdTimerFlags::ABSTIME, &once)?;
    Ok(())
}

fn nanos(time: Duration) -> u64 {
    time.min(MAX_TIME).as_nanos() as u64
}
