//! The figures in rows and words, for the terminal and the page alike.

use std::fmt::Write;

use tactus_load::{Fate, Percentiles, Report};
use tactus_model::show_size;

use super::inside::{Inside, Timing};
use super::limits::share;
use super::results::{Outcome, Results};
use crate::output::{count, table};

/// All of it, for a terminal.
pub fn text(results: &Results) -> String {
    let section = |outcome: &Outcome| {
        let warnings = outcome.warnings.iter().map(|warning| format!("! {warning}\n"));
        let heading = ["workflow".into(), outcome.setup.name.clone()];
        let mut parts =
            vec![table([heading].into_iter().chain(facts(outcome, results.interrupted)))];
        parts.push(table(latencies(&outcome.report)));
        parts.extend(outcome.node.iter().map(|inside| table(stages(inside))));
        parts.extend([table(limits(outcome)), warnings.collect()]);
        parts.retain(|part| !part.is_empty());
        parts.join("\n")
    };
    Vec::from_iter(results.workflows.iter().map(section)).join("\n\n")
}

pub fn facts(Outcome { setup, report, node, .. }: &Outcome, interrupted: bool) -> Vec<[String; 2]> {
    let mut load = setup.load.clone();
    if interrupted {
        let _ = write!(load, ", interrupted after {:.1}s", report.seconds);
    }
    let bodies = match &*setup.body_bytes {
        [0] => "no body".into(),
        [size] => format!("a body of {}", show_size(*size)),
        sizes => format!(
            "{} bodies of up to {}",
            sizes.len(),
            show_size(sizes.iter().copied().fold(0, usize::max))
        ),
    };
    let stored = if setup.stored { ", async" } else { "" };
    let lost = [(report.unanswered, "unanswered"), (report.unsent, "unsent")];
    let fates =
        [(report.succeeded, "succeeded"), (report.refused, "refused"), (report.failed, "failed")];
    let fates = fates.into_iter().chain(lost.into_iter().filter(|&(number, _)| number > 0));
    let fates = Vec::from_iter(fates.map(|(number, fate)| format!("{number} {fate}"))).join(", ");
    let deadline = setup.deadline_us.zip(report.late).map(|(deadline, late)| {
        let share = share(late, report.succeeded).map(|it| format!(" ({})", percent(it)));
        let inside = (!node.is_empty()).then(|| {
            format!(
                "; the node counts {}",
                count(node.iter().map(|it| it.late).sum::<u64>(), "late run")
            )
        });
        format!(
            "{}, missed by {late}{}{}",
            time(deadline),
            share.unwrap_or_default(),
            inside.unwrap_or_default()
        )
    });
    let canary = node.get(1).map(|canary| format!(" and its canary, {}", canary.version));
    let canary = canary.unwrap_or_default();
    let facts = [
        (
            "target",
            Some(format!("{}, version {}{canary}, {}", setup.url, setup.version, setup.qos)),
        ),
        (
            "load",
            Some(format!(
                "{load}, on {}, with {bodies}{stored}",
                count(setup.connections, "connection")
            )),
        ),
        ("requests", Some(format!("{} due: {fates}", report.due))),
        ("refused", causes(report, Fate::Refused)),
        ("failed", causes(report, Fate::Failed)),
        (
            "rate",
            Some(format!(
                "{} sent, {} succeeded",
                rate(report.offered_per_second),
                rate(report.completed_per_second)
            )),
        ),
        ("jitter", report.jitter_us.map(time)),
        ("deadline", deadline),
        ("generator", Some(format!("{} of a core", percent(100.0 * report.cpu_share)))),
    ];
    facts.into_iter().filter_map(|(label, fact)| Some([label.into(), fact?])).collect()
}

fn causes(report: &Report, fate: Fate) -> Option<String> {
    let statuses = report.statuses.iter().filter(|&(&status, _)| Fate::of(status) == fate);
    let statuses = statuses.map(|(status, number)| format!("{number} × status {status}"));
    let errors = report.errors.iter().filter(|_| fate == Fate::Failed);
    let errors = errors.map(|(error, number)| format!("{number} × {error}"));
    Some(Vec::from_iter(statuses.chain(errors)).join(", ")).filter(|all| !all.is_empty())
}

/// Like each table that follows, it starts with its heading, and is empty if it has nothing to say.
pub fn latencies(report: &Report) -> Vec<[String; 8]> {
    let row = |(label, times): (&str, Option<Percentiles>)| {
        let Percentiles { min_us, p50_us, p90_us, p99_us, p999_us, max_us, mean_us, .. } = times?;
        let times = [min_us, p50_us, p90_us, p99_us, p999_us, max_us, mean_us];
        Some(std::array::from_fn(|column| {
            column.checked_sub(1).map_or(label.into(), |it| time(times[it]))
        }))
    };
    let rows =
        [("latency", report.latency), ("generator's part", report.latency.and(report.send_delay))];
    headed(
        ["FROM WHEN DUE", "MIN", "P50", "P90", "P99", "P99.9", "MAX", "MEAN"],
        rows.into_iter().filter_map(row),
    )
}

pub fn stages(inside: &Inside) -> Vec<[String; 4]> {
    let row = |(name, timing): (&str, &Timing)| {
        let [mean, tail] =
            [timing.mean_us, timing.p99_within_us].map(|it| it.map_or("-".into(), time));
        [name.into(), mean, tail, timing.timed.to_string()]
    };
    let stages = inside.stages.iter().map(|stage| (&*stage.name, &stage.timing));
    let rows = stages.chain([("(whole run)", &inside.run)]).filter(|_| inside.run.timed > 0);
    headed([&format!("STAGE OF V{}", inside.version), "MEAN", "P99 WITHIN", "TIMED"], rows.map(row))
}

pub fn limits(outcome: &Outcome) -> Vec<[String; 3]> {
    let rows = outcome.limits.iter().map(|check| {
        let [limit, measured] = check.shown();
        [limit, measured, if check.kept { "kept" } else { "BROKEN" }.into()]
    });
    headed(["LIMIT", "MEASURED", "RESULT"], rows)
}

fn headed<const N: usize>(
    heading: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> Vec<[String; N]> {
    let mut rows = rows.peekable();
    rows.peek().is_some().then(|| heading.map(String::from)).into_iter().chain(rows).collect()
}

pub fn time(micros: f64) -> String {
    match micros {
        ..999.5 => figure(micros) + "µs",
        ..999_500.0 => figure(micros / 1e3) + "ms",
        _ => figure(micros / 1e6) + "s",
    }
}

pub fn rate(per_second: f64) -> String {
    figure(per_second) + "/s"
}

pub fn percent(share: f64) -> String {
    figure(share) + "%"
}

/// At least three significant digits, less any zeros at the end of the fraction.
pub fn figure(value: f64) -> String {
    let decimals = (2.0 - value.log10().floor()).clamp(0.0, 9.0) as usize;
    let text = format!("{value:.decimals$}");
    if decimals == 0 { text } else { text.trim_end_matches('0').trim_end_matches('.').into() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_figure_has_three_digits_and_never_rounds_to_nothing() {
        let times = [0.0, 7.126, 100.0, 999.7, 10_240.0, 2.5e6].map(time);
        assert_eq!(times, ["0µs", "7.13µs", "100µs", "1ms", "10.2ms", "2.5s"]);
        assert_eq!([percent(0.000_12), rate(54_321.4)], ["0.00012%", "54321/s"]);
    }
}
