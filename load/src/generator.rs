//! The event loop that joins the schedule to the connections.

use std::os::fd::OwnedFd;
use std::time::Duration;
use std::{io, panic};

use rustix::buffer::spare_capacity;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::io::Errno;
use rustix::time::{self, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};

use crate::connection::Connection;
use crate::plan::Plan;
use crate::report::{Report, Tally};
use crate::schedule::{SECOND, Schedule};
use crate::thread;

const TIMER: u64 = u64::MAX;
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
    start: u64,
}

impl Generator {
    /// Checks the plan and opens every connection, so that no request is charged for a handshake.
    pub fn connect(plan: Plan) -> io::Result<Self> {
        plan.check()?;
        let poller = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        let open = |slot| {
            let socket = Connection::open(plan.address, plan.patience).map_err(|error| {
                let what = format!("cannot open connection {} to {}", slot + 1, plan.address);
                io::Error::new(error.kind(), format!("{what}: {error}"))
            })?;
            Connection::watch(socket, &poller, slot).map(Some)
        };
        Ok(Self {
            slots: (0..plan.connections).map(open).collect::<io::Result<_>>()?,
            // The first opened is used first: the server may not have accepted the last yet.
            free: (0..plan.connections).rev().collect(),
            schedule: Schedule::new(plan.rate, nanos(plan.duration), nanos(plan.tick)),
            tally: Tally::new(nanos(plan.duration)),
            poller,
            plan,
            start: 0,
        })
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
            let cpu_share = (thread::cpu_time() - cpu_time) as f64 / self.now() as f64;
            let unanswered = self.slots.iter().flatten().filter_map(Connection::number).count();
            let report = self.tally.report(self.schedule.total(), unanswered as u64, cpu_share);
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
        let end = nanos(self.plan.duration + self.plan.patience);
        let mut events = Vec::with_capacity(BATCH);
        let mut buffer = vec![0; READ_BYTES];

        loop {
            self.send_due(end);
            if self.tally.ended() == self.schedule.total() || self.now() >= end {
                return Ok(());
            }
            // Setting the timer also clears it, so it is never read.
            let wake = self.schedule.next_release().unwrap_or(end);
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
            for event in events.drain(..).filter(|event| event.data.u64() != TIMER) {
                let (slot, flags) = (event.data.u64() as usize, event.flags);
                if flags == EventFlags::OUT {
                    self.write(slot);
                } else {
                    self.read(slot, &mut buffer);
                }
            }
        }
    }

    fn send_due(&mut self, end: u64) {
        let now = self.now();
        for number in self.schedule.release(now) {
            self.tally.released(self.schedule.due(number), now);
        }
        while let Some(&slot) = self.free.last()
            && self.now() < end
            && let Some(number) = self.schedule.take()
        {
            let reopen = || {
                let socket = Connection::reopen(self.plan.address)?;
                Connection::watch(socket, &self.poller, slot)
            };
            match self.slots[slot].take().map_or_else(reopen, Ok) {
                Ok(connection) => {
                    self.free.pop();
                    self.slots[slot].insert(connection).begin(number);
                    self.write(slot);
                }
                Err(error) => self.tally.failed(&error),
            }
        }
    }

    fn write(&mut self, slot: usize) {
        let Some(connection) = &mut self.slots[slot] else { return };
        let Some(number) = connection.number() else { return };
        let request = &self.plan.requests[number as usize % self.plan.requests.len()];
        match connection.write(&request.0, &self.poller) {
            Ok(true) => self.tally.sent(self.now()),
            Ok(false) => {}
            Err(error) => self.fail(slot, &error),
        }
    }

    fn read(&mut self, slot: usize, buffer: &mut [u8]) {
        let Some(connection) = &mut self.slots[slot] else { return };
        match (connection.number(), connection.read(buffer)) {
            (Some(number), Ok(Some(reply))) => {
                self.tally.answered(reply.status, self.schedule.due(number), self.now());
                self.free.push(slot);
                if !reply.keep_alive {
                    self.slots[slot] = None;
                }
            }
            (_, Ok(_)) => {}
            (_, Err(error)) => self.fail(slot, &error),
        }
    }

    /// A server may close an idle connection, so only one with a request on it is an error.
    fn fail(&mut self, slot: usize, error: &io::Error) {
        if self.slots[slot].take().is_some_and(|connection| connection.number().is_some()) {
            self.tally.failed(error);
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

/// `Plan::check` has made sure that it fits.
fn nanos(time: Duration) -> u64 {
    time.as_nanos() as u64
}
