//! The triggers that keep time. A tick that comes while the last one's run is at work is missed.

use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use bytes::Bytes;
use croner::Cron;
use jiff::ZonedDateTime;
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};
use tactus_model::since_1970;
use tactus_protocol::{LEAD, since_boot};
use tactus_trigger::Workflow;
use tokio::io::{Interest, unix::AsyncFd};

use crate::intake::{Intake, Message};
use crate::{Result, text};

/// The runtime's own timers count whole milliseconds.
struct Alarm(AsyncFd<OwnedFd>);

impl Alarm {
    fn new(clock: TimerfdClockId) -> Result<Self> {
        let timer =
            timerfd_create(clock, TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK).map_err(text)?;
        tactus_host::watch(timer, Interest::READABLE).map(Self).map_err(text)
    }

    /// Waits until its clock reads `time`.
    async fn until(&self, time: Duration) -> Result {
        let once = Itimerspec {
            it_interval: Timespec::default(),
            it_value: time.try_into().map_err(text)?,
        };
        timerfd_settime(&self.0, TimerfdTimerFlags::ABSTIME, &once).map_err(text)?;
        // Setting it again clears it, so it need not be read.
        self.0.readable().await.map(|mut rung| rung.clear_ready()).map_err(text)
    }
}

/// Ticks fall on multiples of `every` since 1970, so that every node and every start has the same.
/// From there they follow the monotonic clock, which no one sets.
pub(crate) async fn interval<W: Workflow>(intake: &Intake<W>, every: Duration) -> Result {
    let (alarm, period) = (Alarm::new(TimerfdClockId::Monotonic)?, every.as_nanos());
    let mut due =
        since_boot() + every - Duration::from_nanos((since_1970().as_nanos() % period) as u64);
    let mut missed = 0;
    let skip = |due: &mut Duration, ticks: u128| {
        *due += Duration::from_nanos((ticks * period) as u64);
        ticks as usize
    };
    intake.set_health(Ok(()));
    while {
        // The worker sleeps through the rest, so that only its own waking makes the tick late.
        intake.until_stopped(alarm.until(due - LEAD)).await?;
        !intake.is_stopped()
    } {
        // After a stall, only the latest is still of use.
        let (now, on_the_wall) = (since_boot(), since_1970());
        let passed = now.saturating_sub(due).as_nanos() / period;
        missed += skip(&mut due, passed);
        tick(intake, (on_the_wall + due).saturating_sub(now), due.saturating_sub(now), missed)
            .await;
        let overrun = since_boot().saturating_sub(due).as_nanos() / period;
        missed = skip(&mut due, overrun + 1) - 1;
    }
    Ok(())
}

/// In the node's time zone.
pub(crate) async fn cron<W: Workflow>(intake: &Intake<W>, schedule: &str) -> Result {
    let (alarm, schedule) =
        (Alarm::new(TimerfdClockId::Realtime)?, schedule.parse::<Cron>().map_err(text)?);
    let after = |time: &ZonedDateTime| schedule.find_next_occurrence(time, false).map_err(text);
    let unix = |time: &ZonedDateTime| Duration::from_secs(time.timestamp().as_second() as u64);
    let (mut due, mut missed) = (after(&ZonedDateTime::now())?, 0);
    intake.set_health(Ok(()));
    while {
        intake.until_stopped(alarm.until(unix(&due))).await?;
        !intake.is_stopped()
    } {
        tick(intake, unix(&due), Duration::ZERO, missed).await;
        // Never before the last, or a clock that was set back would repeat it.
        let now = ZonedDateTime::now().max(due.clone());
        missed = schedule.iter_after(due).take(MAX_COUNTED).take_while(|time| *time <= now).count();
        due = after(&now)?;
    }
    Ok(())
}

/// A clock that jumps by years must not hold up the loop.
const MAX_COUNTED: usize = 10_000;

async fn tick<W: Workflow>(intake: &Intake<W>, due: Duration, ahead: Duration, missed: usize) {
    let start = Instant::now() + ahead;
    if missed > 0 {
        intake
            .version()
            .into_iter()
            .for_each(|version| version.counters().missed_ticks.add(missed));
    }
    let message =
        Message::new(Bytes::new()).with("tick.due", (due.as_nanos() as u64).to_string().as_bytes());
    intake.fire(message.with("tick.missed", missed.to_string().as_bytes()), start).await;
}
