//! Runs the generators, shows their progress, and stops them on a signal.

use std::io::{self, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use indicatif::{ProgressBar, ProgressStyle};
use tactus_load::{Progress, Remote, Report};
use tokio::runtime::{Builder, Runtime};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::task::JoinHandle;

use super::target::Target;

const LOOK_EVERY: Duration = Duration::from_millis(100);
/// Where there is no terminal to draw on.
const LOG_EVERY: Duration = Duration::from_secs(10);
const UNAUTHORIZED: u16 = 401;

#[derive(Default)]
pub struct Watcher {
    /// Made when the first load starts. Until then a signal ends the command, as it does any other.
    listening: Option<(Runtime, [Signal; 2])>,
    is_interrupted: bool,
}

impl Watcher {
    pub fn is_interrupted(&self) -> bool {
        self.is_interrupted
    }

    /// Loads all the targets at once, and returns a report for each.
    pub fn run(
        &mut self,
        phase: &str,
        targets: &[Target],
        duration: Duration,
    ) -> Result<Vec<Report>> {
        let generators = targets.iter().map(|target| target.connect(duration));
        let generators = generators.collect::<Result<Vec<_>>>()?;
        let remotes: Vec<_> = generators.iter().map(|generator| generator.remote()).collect();
        let (runtime, [interrupt, terminate]) = match &mut self.listening {
            Some(listening) => listening,
            none => none.insert(listen(targets.len())?),
        };
        let stop = || remotes.iter().try_for_each(|remote| remote.stop());
        let mut display = Display::new(phase, duration)?;
        runtime.block_on(async {
            let runs = generators.into_iter().map(|it| tokio::task::spawn_blocking(|| it.run()));
            let runs: Vec<_> = runs.collect();
            while !runs.iter().all(JoinHandle::is_finished) {
                let is_signalled = tokio::select! {
                    _ = interrupt.recv() => true,
                    _ = terminate.recv() => true,
                    () = tokio::time::sleep(LOOK_EVERY) => false,
                };
                if is_signalled {
                    self.is_interrupted = true;
                    stop()?;
                }
                if let Some(name) = turned_away(targets, &remotes) {
                    stop()?;
                    bail!("`{name}` does not accept the token (401)");
                }
                display.show(&remotes);
            }
            let mut reports = Vec::new();
            for run in runs {
                reports.push(run.await??);
            }
            Ok(reports)
        })
    }
}

fn listen(generators: usize) -> io::Result<(Runtime, [Signal; 2])> {
    let runtime =
        Builder::new_current_thread().enable_all().max_blocking_threads(generators).build()?;
    let signals = {
        let _inside = runtime.enter();
        [signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?]
    };
    Ok((runtime, signals))
}

/// A workflow that has the wrong token, and so is not worth waiting for.
fn turned_away<'a>(targets: &'a [Target], remotes: &[Arc<Remote>]) -> Option<&'a str> {
    targets.iter().zip(remotes).find_map(|(Target { workflow, .. }, remote)| {
        let Progress { succeeded, last_status, .. } = remote.progress();
        let is_wrong = workflow.auth.is_some() && succeeded == 0 && last_status == UNAUTHORIZED;
        is_wrong.then_some(&*workflow.name)
    })
}

/// A bar on stderr if that is a terminal, or else a line now and then.
struct Display {
    bar: ProgressBar,
    duration: Duration,
    began: Instant,
    logged: Instant,
}

impl Display {
    fn new(phase: &str, duration: Duration) -> Result<Self> {
        let style = ProgressStyle::with_template("{prefix} {bar:20} {wide_msg}")?;
        let bar = ProgressBar::new(duration.as_millis() as u64).with_style(style);
        let (bar, began) = (bar.with_prefix(phase.to_owned()), Instant::now());
        Ok(Self { bar, duration, began, logged: began })
    }

    fn show(&mut self, remotes: &[Arc<Remote>]) {
        let sum = |of: fn(Progress) -> u64| remotes.iter().map(|it| of(it.progress())).sum::<u64>();
        let elapsed = self.began.elapsed();
        let time = match self.duration.checked_sub(elapsed) {
            Some(left) => format!("{}s left", left.as_secs_f64().ceil()),
            None => "last replies".into(),
        };
        let message = format!(
            "{time}: {} succeeded, {} refused, {} failed",
            sum(|it| it.succeeded),
            sum(|it| it.refused),
            sum(|it| it.failed)
        );
        if self.bar.is_hidden() && self.logged.elapsed() >= LOG_EVERY {
            self.logged = Instant::now();
            // Progress that cannot be shown is no reason to lose the run.
            let _ = writeln!(io::stderr(), "{}, {message}", self.bar.prefix());
        }
        self.bar.set_position(elapsed.as_millis() as u64);
        self.bar.set_message(message);
    }
}

impl Drop for Display {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
