//! `/metrics`: this node's counters for Prometheus. A scrape only reads them, or sends a loop a question.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use axum::Router;
use axum::http::header;
use axum::routing::get;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet, text};
use prometheus_client::metrics::MetricType::{self, Counter, Gauge, Histogram};
use prometheus_client::registry::Registry;
use tactus_telemetry::{BOUNDS, Times};

use crate::install::Installed;
use crate::reconciler::Reconciler;

const MEDIA_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type Labels = Vec<(&'static str, String)>;

#[derive(Debug)]
enum Value {
    Number(f64),
    Times(Times),
}

#[derive(Debug)]
struct Family {
    name: &'static str,
    help: &'static str,
    kind: MetricType,
    series: Vec<(Labels, Value)>,
}

#[derive(Debug, Default)]
struct Snapshot(Vec<Family>);

pub(crate) fn route(node: Arc<Reconciler>) -> Router {
    let scrape = async move || {
        let (mut registry, mut page) = (Registry::with_prefix("tactus"), String::new());
        registry.register_collector(Box::new(Snapshot::of(&node).await));
        text::encode(&mut page, &registry).expect("a string takes any text");
        ([(header::CONTENT_TYPE, MEDIA_TYPE)], page)
    };
    Router::new().route("/metrics", get(scrape))
}

impl Snapshot {
    async fn of(node: &Reconciler) -> Self {
        let (mut all, roster) = (Self::default(), node.roster());
        node.installed().iter().for_each(|installed| all.add_version(installed));
        for (class, running) in &roster.classes {
            let (traffic, topics) = running.the_loop.counts().await;
            for (channel, traffic) in roster.file.channels.iter().zip(traffic) {
                for (index, direction) in ["sent", "received"].into_iter().enumerate() {
                    // A plugin's path could hold any character.
                    let adapter =
                        channel.adapter.to_string().replace(|c: char| !c.is_alphanumeric(), "_");
                    let labels = vec![
                        ("class", class.clone()),
                        ("adapter", adapter),
                        ("listen", channel.listen.to_string()),
                        ("direction", direction.into()),
                    ];
                    all.count(
                        "channel_frames",
                        "Frames between nodes",
                        &labels,
                        traffic.frames[index],
                    );
                    all.count(
                        "channel_bytes",
                        "The bytes of those frames",
                        &labels,
                        traffic.bytes[index],
                    );
                }
            }
            for (topic, counts) in topics {
                let labels = vec![("class", class.clone()), ("topic", topic)];
                all.count("topic_events", "Events that were published", &labels, counts.published);
                all.count(
                    "topic_drops",
                    "Events that a subscriber had no room for",
                    &labels,
                    counts.lost,
                );
            }
        }
        let (none, commons) = (Labels::new(), &node.commons);
        all.count(
            "channel_missed_launches",
            "Packets too late for their TSN window",
            &none,
            commons.tallies.missed.load(Relaxed),
        );
        all.gauge(
            "channel_troubles",
            "Channels that are down, and clocks out of sync",
            &none,
            tactus_controller::Node::troubles(node).len() as u64,
        );
        let lost = commons.tracer.as_ref().map_or(0, |tracer| tracer.lost.load(Relaxed));
        all.count("lost_traces", "Traces that did not reach the collector", &none, lost);
        all
    }

    fn add_version(&mut self, Installed { deployed, counters, .. }: &Installed) {
        let (plan, runs) = (&deployed.plan, counters.read());
        let labels = vec![
            ("workflow", plan.name.clone()),
            ("version", deployed.version.number.to_string()),
            ("class", plan.class.value.clone()),
        ];
        let with = |key, value: &str| [&labels[..], &[(key, value.into())]].concat();
        for (outcome, count) in [
            ("succeeded", runs.succeeded),
            ("dropped", runs.dropped),
            ("failed", runs.failed),
            ("refused", runs.refused),
            ("abandoned", runs.abandoned),
        ] {
            self.count("runs", "Runs that have ended", &with("outcome", outcome), count);
        }
        for (outcome, count) in [("delivered", runs.delivered), ("failed", runs.undelivered)] {
            self.count(
                "sink_outputs",
                "Outputs that were sent to sinks",
                &with("outcome", outcome),
                count,
            );
        }
        for (direction, count) in [("in", runs.bytes_in), ("out", runs.bytes_out)] {
            self.count(
                "body_bytes",
                "The bytes of inputs and outputs",
                &with("direction", direction),
                count,
            );
        }
        self.count("deadline_misses", "Runs that missed their deadline", &labels, runs.late);
        self.count(
            "missed_ticks",
            "Ticks that came while the last was at work",
            &labels,
            runs.missed_ticks,
        );
        self.count("cold_starts", "Workers that were started", &labels, runs.starts);
        self.add(
            "cpu_seconds",
            "The CPU time of workers",
            Counter,
            &labels,
            Value::Number(runs.cpu_us as f64 / 1e6),
        );
        self.gauge("queue_depth", "Events that wait for a worker", &labels, runs.waiting);
        self.gauge(
            "runs_in_progress",
            "Runs that have not ended",
            &labels,
            counters.in_progress.get(),
        );
        self.gauge(
            "workers",
            "Worker processes",
            &labels,
            counters.workers.iter().map(|count| count.get()).sum(),
        );
        self.gauge("held_bytes", "The shared memory that events hold", &labels, runs.bytes_held);
        if counters.has_histograms {
            self.add(
                "run_duration_seconds",
                "The times of runs",
                Histogram,
                &labels,
                Value::Times(runs.times),
            );
            for (stage, times) in plan.stages.iter().zip(runs.stage_times) {
                let help = "The times of stages, in a sample of the runs";
                self.add(
                    "stage_duration_seconds",
                    help,
                    Histogram,
                    &with("stage", &stage.name),
                    Value::Times(times),
                );
            }
        }
    }

    fn count(&mut self, name: &'static str, help: &'static str, labels: &Labels, count: u64) {
        self.add(name, help, Counter, labels, Value::Number(count as f64));
    }

    fn gauge(&mut self, name: &'static str, help: &'static str, labels: &Labels, count: u64) {
        self.add(name, help, Gauge, labels, Value::Number(count as f64));
    }

    fn add(
        &mut self,
        name: &'static str,
        help: &'static str,
        kind: MetricType,
        labels: &Labels,
        value: Value,
    ) {
        let index = self.0.iter().position(|family| family.name == name).unwrap_or_else(|| {
            self.0.push(Family { name, help, kind, series: Vec::new() });
            self.0.len() - 1
        });
        self.0[index].series.push((labels.clone(), value));
    }
}

impl Collector for Snapshot {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        for Family { name, help, kind, series } in &self.0 {
            let mut family = encoder.encode_descriptor(name, help, None, *kind)?;
            for (labels, value) in series {
                let mut one = family.encode_family(labels)?;
                match (value, kind) {
                    (Value::Number(number), Counter) => {
                        one.encode_counter::<NoLabelSet, _, f64>(number, None)
                    }
                    (Value::Number(number), _) => one.encode_gauge(number),
                    (Value::Times(times), _) => {
                        let bounds =
                            BOUNDS.iter().map(|&bound| bound as f64 / 1e9).chain([f64::INFINITY]);
                        let mut buckets: Vec<_> = bounds.map(|bound| (bound, 0)).collect();
                        times.buckets.iter().for_each(|&(index, count)| buckets[index].1 = count);
                        one.encode_histogram::<NoLabelSet>(
                            times.sum_ns as f64 / 1e9,
                            times.count(),
                            &buckets,
                            None,
                        )
                    }
                }?;
            }
        }
        Ok(())
    }
}
