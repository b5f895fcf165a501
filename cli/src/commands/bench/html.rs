//! The report as one page, with no script and nothing to fetch.

use anyhow::Result;
use maud::{DOCTYPE, Html, html};
use plotters::style::RGBColor;
use tactus_load::{Report, Slice};

use super::plot::{self, Axis, Line};
use super::results::{Outcome, Results};
use super::tables::{self, figure, rate, time};

// Okabe and Ito's colours, which the colour-blind can tell apart.
const BLUE: RGBColor = RGBColor(0x00, 0x72, 0xb2);
const ORANGE: RGBColor = RGBColor(0xe6, 0x9f, 0x00);
const RED: RGBColor = RGBColor(0xd5, 0x5e, 0x00);
const GREEN: RGBColor = RGBColor(0x00, 0x9e, 0x73);
const PURPLE: RGBColor = RGBColor(0xcc, 0x79, 0xa7);
const GREY: RGBColor = RGBColor(0xc4, 0xca, 0xd1);

pub fn page(results: &Results) -> Result<String> {
    let names = Vec::from_iter(results.workflows.iter().map(|it| &*it.setup.name)).join(", ");
    let has_limits = results.workflows.iter().any(|it| !it.limits.is_empty());
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                title { "tactus bench: " (names) }
                style { (Html::from_already_escaped_const(include_str!("report.css"))) }
            }
            body {
                header {
                    h1 { "Load test of " (names) }
                    p.aside { (results.started) ", Tactus " (results.tactus) }
                    @for failure in &results.failures { p.broken { "Failed: " (failure) } }
                    @if results.passed && has_limits { p.kept { "Passed: every limit was kept." } }
                }
                @for outcome in &results.workflows { (section(outcome, results.interrupted)?) }
                footer.aside {
                    "Latency runs from when a request was due to the last byte of its reply, and is that of the successes alone. "
                    "Jitter is the mean difference between one latency and the next. "
                    "The times of the stages are the node's, from a sample of all the workflow's runs."
                }
            }
        }
    };
    Ok(page.into_string())
}

fn section(outcome: &Outcome, interrupted: bool) -> Result<Html> {
    let report = &outcome.report;
    let headlines = [
        ("succeeded", Some(rate(report.completed_per_second))),
        ("median", report.latency.map(|it| time(it.p50_us))),
        ("p99", report.latency.map(|it| time(it.p99_us))),
        ("jitter", report.jitter_us.map(time)),
        ("refused", Some(report.refused.to_string())),
        ("failed", Some(report.failed.to_string())),
        ("no reply", Some((report.unanswered + report.unsent).to_string())),
    ];
    Ok(html! {
        section {
            h2 { (outcome.setup.name) }
            dl.headlines {
                @for (label, value) in headlines {
                    div { dt { (label) } dd { (value.as_deref().unwrap_or("–")) } }
                }
            }
            @for warning in &outcome.warnings { p.warning { (warning) } }
            dl.facts {
                @for [label, fact] in tables::facts(outcome, interrupted) { dt { (label) } dd { (fact) } }
            }
            (table(&tables::limits(outcome)))
            (table(&tables::latencies(report)))
            @for inside in &outcome.node { (table(&tables::stages(inside))) }
            (requests_over_time(report)?)
            @if report.latency.is_some() {
                (latency_over_time(outcome)?)
                (distribution(outcome)?)
            }
        }
    })
}

fn table<const N: usize>(rows: &[[String; N]]) -> Html {
    html! {
        @if let Some((heading, rows)) = rows.split_first() {
            div.scroll { table {
                thead { tr { @for cell in heading { th { (cell) } } } }
                tbody { @for row in rows { tr { @for cell in row { td { (cell) } } } } }
            } }
        }
    }
}

fn requests_over_time(report: &Report) -> Result<Html> {
    // A last slice that is cut short would have rates that mislead.
    let whole = ((span(report) / report.slice_seconds + 1e-6) as usize).max(1);
    let line = |label, color, width, of: fn(&Slice) -> u64| {
        let mut points = over_time(report, |slice| Some(of(slice) as f64 / report.slice_seconds));
        points.truncate(whole);
        Line { label, color, width, points }
    };
    let mut lines = vec![
        line("due", GREY, 6, |it| it.due),
        line("succeeded", GREEN, 2, |it| it.succeeded),
        line("refused", BLUE, 2, |it| it.refused),
        line("failed", RED, 2, |it| it.failed),
    ];
    lines.retain(|line| line.points.iter().any(|&(_, height)| height > Some(0.0)));
    let up = Axis::linear(heights(&lines).fold(0.0, f64::max) * 1.05, rate);
    chart("Requests over time", seconds(report), up, &lines)
}

fn latency_over_time(outcome: &Outcome) -> Result<Html> {
    let report = &outcome.report;
    let line = |label, color, width, of: fn(&Slice) -> Option<f64>| Line {
        label,
        color,
        width,
        points: over_time(report, of),
    };
    let lines = vec![
        line("max", GREY, 4, |it| it.max_us),
        line("p99", ORANGE, 2, |it| it.p99_us),
        line("median", BLUE, 2, |it| it.p50_us),
    ];
    latency_chart("Latency over time, by when the reply came", seconds(report), lines, outcome)
}

/// Each further nine gets as much room as the last, as the tail is what matters.
fn distribution(outcome: &Outcome) -> Result<Html> {
    let points = outcome.report.distribution.iter();
    let points: Vec<_> =
        points.map(|it| (100.0 / (100.0 - it.percentile), Some(it.latency_us))).collect();
    let nines = points.last().map_or(1.0, |(one_in, _)| (one_in.log10() - 0.01).ceil());
    let across = Axis::decades(nines as i32, |one_in| {
        let decimals = (one_in.log10().round() as usize).saturating_sub(2);
        format!("{:.decimals$}%", 100.0 - 100.0 / one_in)
    });
    let lines = vec![Line { label: "latency", color: BLUE, width: 2, points }];
    latency_chart("Latency by percentile", across, lines, outcome)
}

fn latency_chart(
    title: &str,
    across: Axis,
    mut lines: Vec<Line>,
    outcome: &Outcome,
) -> Result<Html> {
    if let Some(deadline) = outcome.setup.deadline_us {
        let points = across.ends().map(|x| (x, Some(deadline))).into();
        lines.insert(0, Line { label: "deadline", color: PURPLE, width: 1, points });
    }
    chart(title, across, Axis::logarithmic(heights(&lines), time), &lines)
}

fn chart(title: &str, across: Axis, up: Axis, lines: &[Line]) -> Result<Html> {
    Ok(html! {
        figure {
            figcaption {
                strong { (title) }
                @for Line { label, color: RGBColor(red, green, blue), .. } in lines.iter().rev() {
                    span { i style={ "background: rgb(" (red) "," (green) "," (blue) ")" } {} (label) }
                }
            }
            div role="img" aria-label=(title) { (Html::from_already_escaped(plot::draw(across, up, lines)?)) }
        }
    })
}

/// A point in the middle of each slice.
fn over_time(report: &Report, of: impl Fn(&Slice) -> Option<f64>) -> Vec<(f64, Option<f64>)> {
    let slices = report.timeline.iter().zip(0..);
    let middle = |index: u32| ((f64::from(index) + 0.5) * report.slice_seconds).min(span(report));
    slices.map(|(slice, index)| (middle(index), of(slice))).collect()
}

/// The seconds that the plots cover: the load, and any whole slices after it.
fn span(report: &Report) -> f64 {
    report.seconds.max((report.timeline.len() - 1) as f64 * report.slice_seconds)
}

fn seconds(report: &Report) -> Axis {
    Axis::linear(span(report), |seconds| figure(seconds) + "s")
}

fn heights(lines: &[Line]) -> impl Iterator<Item = f64> + Clone {
    lines.iter().flat_map(|line| &line.points).filter_map(|&(_, height)| height)
}
