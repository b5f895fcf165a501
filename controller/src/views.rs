//! Workflows and their logs, put together from what each node says.

use std::collections::BTreeMap;

use axum::http::StatusCode;
use tactus_model::Problem;
use tactus_telemetry::{MeanSplit, Runs};

use crate::hops::hops;
use crate::wire::{Canary, Logged, Logs, Peer, Workflow};
use crate::{Answer, Controller, Deployed, Fleet, Node, Question, Release, Status};

/// How many workflows are asked about at once, so that an answer fits in one message of NATS.
const BATCH: usize = 32;
/// More than a whole log has, so only a node that logs as fast as it is read has pages left.
const MAX_PAGES: usize = 16;

impl<F: Fleet> Controller<F> {
    pub(crate) async fn describe(&self, name: &str) -> Result<Workflow, Problem> {
        let release = self.current(name)?;
        let mut answers = self.fleet.ask(Question::Status(vec![name.into()])).await;
        Ok(Self::description(&release, &mut answers))
    }

    pub(crate) async fn list(&self) -> Vec<Workflow> {
        let mut workflows = Vec::new();
        for releases in self.replica().catalogue.all().chunks(BATCH) {
            let names = releases.iter().map(|release| release.stable.plan.name.clone()).collect();
            let mut answers = self.fleet.ask(Question::Status(names)).await;
            workflows.extend(releases.iter().map(|one| Self::description(one, &mut answers)));
        }
        workflows
    }

    /// `after` is the `next` of an earlier answer.
    pub(crate) async fn logs(&self, name: &str, after: &str) -> Result<Logs, Problem> {
        self.current(name)?;
        let this = self.node().member().name;
        let mut read = parse_position(after, &this).ok_or_else(|| {
            Problem::new(StatusCode::BAD_REQUEST, "`after` must be the `next` of an earlier answer")
        })?;
        let mut lines = Vec::new();
        for _ in 0..MAX_PAGES {
            let mut has_more = false;
            for (peer, answer) in self.fleet.ask(Question::Log(name.into(), read.clone())).await {
                let (node, page) = (peer.member.name, answer.unwrap_or_default());
                has_more |= page.has_more;
                read.extend(page.lines.last().map(|last| (node.clone(), last.sequence)));
                let node = F::IS_CLUSTER.then_some(node);
                lines
                    .extend(page.lines.into_iter().map(|line| Logged { node: node.clone(), line }));
            }
            if !has_more {
                break;
            }
        }
        if !F::IS_CLUSTER {
            return Ok(Logs { lines, next: read.get(&this).copied().unwrap_or(0).into() });
        }
        // The nodes' clocks only interleave the lines. They never decide which a reader gets.
        lines.sort_by_key(|logged| logged.line.time_us);
        let next: Vec<_> = read.iter().map(|(node, line)| format!("{node}:{line}")).collect();
        Ok(Logs { lines, next: next.join(",").into() })
    }

    fn description(release: &Release, answers: &mut [(Peer, Option<Answer>)]) -> Workflow {
        let canary = release.canary.as_ref().map(|(canary, percent)| Canary {
            percent: *percent,
            workflow: gather(canary, answers, F::IS_CLUSTER).into(),
        });
        Workflow { canary, ..gather(&release.stable, answers, F::IS_CLUSTER) }
    }
}

/// The last line that was read, by node. A bare number is that of `this` node.
fn parse_position(text: &str, this: &str) -> Option<BTreeMap<String, u64>> {
    let parse = |part: &str| {
        let (node, line) = part.split_once(':').unwrap_or((this, part));
        Some((node.to_owned(), line.parse().ok()?))
    };
    text.split_terminator(',').map(parse).collect()
}

/// Counts are summed. Where nodes may differ, the first to have something to say is quoted.
fn gather(
    deployed: &Deployed,
    answers: &mut [(Peer, Option<Answer>)],
    is_cluster: bool,
) -> Workflow {
    let Deployed { version, plan } = deployed;
    let mut all = Workflow::new(deployed, is_cluster);
    all.hops = hops(deployed, answers.iter().map(|(peer, _)| &peer.member));
    for (Peer { member, .. }, answer) in answers {
        let status = (answer.as_mut())
            .and_then(|answer| answer.statuses.get_mut(&plan.name)?.remove(&version.number));
        all.unreached.extend(status.is_none().then(|| member.name.clone()));
        let Status { url, segments, runs, shortfall, unavailable, sandbox, grants } =
            status.unwrap_or_default();
        let mut is_host = false;
        for (index, segment) in all.segments.iter_mut().enumerate() {
            if member.hosts(plan, version, index) {
                is_host = true;
                let (schedule, workers) = segments.get(index).cloned().unzip();
                segment.in_force = segment.in_force.take().or(schedule);
                segment.workers += workers.unwrap_or(0);
                if let Some(nodes) = &mut segment.nodes {
                    nodes.insert(member.name.clone(), workers.unwrap_or(0));
                }
            }
        }
        let is_weaker = |new: &[_], old: &[_]| gaps(new) > gaps(old) || old.is_empty();
        if is_host && is_weaker(&sandbox, &all.sandbox) {
            (all.sandbox, all.grants) = (sandbox, grants);
        }
        let signed = |why| if is_cluster { format!("node `{}`: {why}", member.name) } else { why };
        all.shortfall = all.shortfall.or(shortfall.map(signed));
        all.unavailable = all.unavailable.or(unavailable.map(signed));
        if all.url.is_empty() {
            all.url = url.unwrap_or_default();
        }
        all.runs = add(all.runs, runs);
    }
    all
}

fn gaps(sandbox: &[tactus_sandbox::Promise]) -> usize {
    sandbox.iter().filter(|promise| promise.fix.is_some()).count()
}

fn add(a: Runs, b: Runs) -> Runs {
    let stage = |runs: &Runs, id: usize| runs.stage_times.get(id).cloned().unwrap_or_default();
    let stages = 0..a.stage_times.len().max(b.stage_times.len());
    Runs {
        stage_times: stages.map(|id| stage(&a, id).plus(&stage(&b, id))).collect(),
        times: a.times.plus(&b.times),
        starts: a.starts + b.starts,
        missed_ticks: a.missed_ticks + b.missed_ticks,
        delivered: a.delivered + b.delivered,
        undelivered: a.undelivered + b.undelivered,
        succeeded: a.succeeded + b.succeeded,
        dropped: a.dropped + b.dropped,
        failed: a.failed + b.failed,
        refused: a.refused + b.refused,
        abandoned: a.abandoned + b.abandoned,
        late: a.late + b.late,
        waiting: a.waiting + b.waiting,
        bytes_in: a.bytes_in + b.bytes_in,
        bytes_out: a.bytes_out + b.bytes_out,
        cpu_us: a.cpu_us + b.cpu_us,
        bytes_held: a.bytes_held + b.bytes_held,
        mean: a.mean.into_iter().chain(b.mean).reduce(blend),
        mean_when_late: a.mean_when_late.into_iter().chain(b.mean_when_late).reduce(blend),
    }
}

fn blend(a: MeanSplit, b: MeanSplit) -> MeanSplit {
    let runs = a.runs + b.runs;
    let mean = |x: u64, y: u64| {
        ((x as f64 * a.runs as f64 + y as f64 * b.runs as f64) / runs as f64).round() as u64
    };
    MeanSplit {
        runs,
        queue_ns: mean(a.queue_ns, b.queue_ns),
        transport_ns: mean(a.transport_ns, b.transport_ns),
        stages_ns: a.stages_ns.iter().zip(&b.stages_ns).map(|(&x, &y)| mean(x, y)).collect(),
    }
}
