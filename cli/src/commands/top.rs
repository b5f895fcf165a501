//! `top`: classes, workflows and stages, with what each did since the last look.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, IsTerminal, Write};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use crossterm::event::{self, Event, KeyCode, KeyModifiers};
use crossterm::style::Stylize;
use crossterm::terminal::{self, Clear, ClearType, EnterAlternateScreen, LeaveAlternateScreen};
use crossterm::{cursor, execute, queue};
use tactus_controller::wire::Workflow;
use tactus_telemetry::{Runs, Times};

use crate::client::Client;
use crate::output::{printable, table};

const EVERY: Duration = Duration::from_secs(1);
const HEADING: [&str; 11] = [
    "NAME",
    "",
    "RUNS/S",
    "P50",
    "P99",
    "QUEUE",
    "WORKERS",
    "LATE/S",
    "FAILED/S",
    "REFUSED/S",
    "CPU",
];

/// What some versions did between two looks.
#[derive(Default)]
struct Activity {
    /// Ended, late, failed and refused runs, and microseconds of CPU.
    counts: [u64; 5],
    waiting: u64,
    workers: u64,
    times: Times,
}

struct Watcher {
    client: Client,
    /// By name and version.
    last: HashMap<(String, u64), Runs>,
    looked: Instant,
}

/// It gives the terminal back, however the command ends.
struct Screen;

pub fn run(once: bool) -> Result<()> {
    let mut watcher =
        Watcher { client: Client::find()?, last: HashMap::new(), looked: Instant::now() };
    let mut page = watcher.look()?;
    if once || !io::stdout().is_terminal() {
        thread::sleep(EVERY);
        return Ok(write!(io::stdout(), "{}", watcher.look()?)?);
    }
    let (screen, mut top) = (Screen::enter()?, 0usize);
    loop {
        screen.draw(&page, &mut top)?;
        if !event::poll(EVERY.saturating_sub(watcher.looked.elapsed()))? {
            page = watcher.look().unwrap_or_else(|why| printable(&format!("{why:#}")));
        } else if let Event::Key(key) = event::read()? {
            match key.code {
                KeyCode::Char('c') if key.modifiers == KeyModifiers::CONTROL => return Ok(()),
                KeyCode::Char('q') | KeyCode::Esc => return Ok(()),
                KeyCode::Down | KeyCode::Char('j') => top += 1,
                KeyCode::Up | KeyCode::Char('k') => top = top.saturating_sub(1),
                _ => {}
            }
        }
    }
}

impl Watcher {
    fn look(&mut self) -> Result<String> {
        let (workflows, is_first) = (self.client.list(), self.last.is_empty());
        let seconds = std::mem::replace(&mut self.looked, Instant::now()).elapsed().as_secs_f64();
        let (workflows, before) = (workflows?, std::mem::take(&mut self.last));
        let mut classes = BTreeMap::<&str, (Activity, Vec<[String; 11]>)>::new();
        for workflow in workflows
            .iter()
            .flat_map(|it| [it].into_iter().chain(it.canary.iter().map(|canary| &*canary.workflow)))
        {
            let (key, runs, none) =
                ((workflow.name.clone(), workflow.version), &workflow.runs, Runs::default());
            let earlier = before.get(&key).unwrap_or(if is_first { runs } else { &none });
            let (mut activity, (class, rows)) =
                (Activity::default(), classes.entry(&workflow.qos).or_default());
            [&mut activity, class].into_iter().for_each(|sum| sum.add(workflow, earlier));
            rows.push(activity.row(
                format!("  {}", workflow.name),
                format!("v{}", workflow.version),
                seconds,
            ));
            for (index, (stage, times)) in
                workflow.stages().into_iter().zip(&runs.stage_times).enumerate()
            {
                let times =
                    times.since(&earlier.stage_times.get(index).cloned().unwrap_or_default());
                let mut row = <[String; 11]>::default();
                [row[0], row[1]] = [format!("    {}", stage.name), stage.function.kind().into()];
                [row[3], row[4]] = quantiles(&times);
                rows.push(row);
            }
            self.last.insert(key, runs.clone());
        }
        let rows = classes.into_iter().rev().flat_map(|(name, (class, rows))| {
            [class.row(name.into(), "class".into(), seconds)].into_iter().chain(rows)
        });
        Ok(printable(&table([HEADING.map(String::from)].into_iter().chain(rows))))
    }
}

impl Activity {
    fn add(&mut self, Workflow { runs, segments, .. }: &Workflow, earlier: &Runs) {
        let counts = |it: &Runs| {
            [it.succeeded + it.dropped + it.failed, it.late, it.failed, it.refused, it.cpu_us]
        };
        for (sum, (now, then)) in
            self.counts.iter_mut().zip(counts(runs).into_iter().zip(counts(earlier)))
        {
            *sum += now.saturating_sub(then);
        }
        self.waiting += runs.waiting;
        self.workers += segments.iter().map(|segment| segment.workers).sum::<u64>();
        self.times = self.times.plus(&runs.times.since(&earlier.times));
    }

    fn row(&self, name: String, kind: String, seconds: f64) -> [String; 11] {
        let [ended, late, failed, refused, cpu] = self.counts.map(|count| count as f64 / seconds);
        let [ended, late, failed, refused] =
            [ended, late, failed, refused].map(|rate| format!("{rate:.0}"));
        let ([median, tail], cpu) = (quantiles(&self.times), format!("{:.0}%", cpu / 1e4));
        [
            name,
            kind,
            ended,
            median,
            tail,
            self.waiting.to_string(),
            self.workers.to_string(),
            late,
            failed,
            refused,
            cpu,
        ]
    }
}

fn quantiles(times: &Times) -> [String; 2] {
    [0.5, 0.99].map(|share| times.quantile(share).map_or("-".into(), |time| format!("{time:.1?}")))
}

impl Screen {
    fn enter() -> io::Result<Self> {
        terminal::enable_raw_mode()?;
        execute!(io::stdout(), EnterAlternateScreen, terminal::DisableLineWrap, cursor::Hide)
            .map(|()| Self)
    }

    /// The heading, and the rows from `top` on.
    fn draw(&self, page: &str, top: &mut usize) -> io::Result<()> {
        let (mut out, mut lines) = (io::stdout().lock(), page.lines());
        let room = usize::from(terminal::size()?.1).saturating_sub(2);
        *top = (*top).min(page.lines().count().saturating_sub(room + 1));
        queue!(out, cursor::MoveTo(0, 0))?;
        let heading = lines.next().unwrap_or_default().reverse();
        let rows = lines
            .skip(*top)
            .take(room)
            .map(|line| if line.starts_with(' ') { line.stylize() } else { line.bold() });
        for line in [heading].into_iter().chain(rows) {
            write!(out, "{line}{}\r\n", Clear(ClearType::UntilNewLine))?;
        }
        write!(out, "{}{}", "q quits, ↑ and ↓ scroll".dim(), Clear(ClearType::FromCursorDown))?;
        out.flush()
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        // The terminal may be gone.
        let _ =
            execute!(io::stdout(), cursor::Show, terminal::EnableLineWrap, LeaveAlternateScreen);
        let _ = terminal::disable_raw_mode();
    }
}
