//! Spans of runs and stages, posted to an OTLP collector as JSON. A loop only queues them, and drops
//! what the main thread has no room for.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Result, anyhow};
use axum::http::{HeaderMap, HeaderValue, header};
use serde_json::{Value, json};
use tactus_connect::{Poster, client_tls};
use tactus_engine::Outcome;
use tactus_model::{NatsTls, NodeFile, Plan, RunId, StageId, TraceParent, attributes, since_1970};
use tactus_mom::Event;
use tokio::sync::mpsc;
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::sleep;

const DEPTH: usize = 8192;
const BATCH: usize = 512;
/// How long a trace waits for others to go with.
const GATHER: Duration = Duration::from_millis(200);
const INTERNAL: u8 = 1;
const SERVER: u8 = 2;
const ERROR: u8 = 2;

#[derive(Clone)]
pub(crate) struct Tracer {
    traces: mpsc::Sender<Option<Trace>>,
    sample: f64,
    /// The traces that did not reach the collector.
    pub lost: Arc<AtomicU64>,
}

/// The span of a run in progress.
pub(crate) struct Span {
    own: TraceParent,
    parent: Option<u64>,
    start: Duration,
}

struct Trace {
    span: Span,
    end: Duration,
    plan: Arc<Plan>,
    version: u64,
    run: RunId,
    stages: Vec<(StageId, Duration, Duration)>,
    error: Option<String>,
}

impl Tracer {
    /// If the node file names a collector. The task ends after [`close`](Self::close).
    pub fn start(file: &NodeFile) -> Result<Option<(Self, JoinHandle<()>)>> {
        let Some(url) = file.telemetry.otlp.clone() else { return Ok(None) };
        let tls = (url.scheme_str() == Some("https")).then(|| client_tls(&NatsTls::default()));
        let poster = Poster::new(url, tls.transpose().map_err(|why| anyhow!(why))?);
        let ((traces, queued), lost) = (mpsc::channel(DEPTH), Arc::default());
        let task = spawn_local(export(
            queued,
            poster,
            file.name.clone().unwrap_or_default(),
            Arc::clone(&lost),
        ));
        Ok(Some((Self { traces, sample: file.telemetry.sample, lost }, task)))
    }

    /// If the run is to be traced, this gives its functions the run's span as their parent.
    pub fn begin(&self, event: &mut Event) -> Option<Box<Span>> {
        let given = attributes::get(&event.attributes, attributes::TRACE_PARENT.as_bytes())
            .and_then(TraceParent::parse);
        given
            .map_or_else(|| rand::random_bool(self.sample), |given| given.is_sampled)
            .then_some(())?;
        let trace = given.map_or_else(|| rand::random::<u128>().max(1), |given| given.trace);
        let (own, mut entry) = (
            TraceParent { trace, span: rand::random::<u64>().max(1), is_sampled: true },
            Vec::new(),
        );
        attributes::push(
            &mut entry,
            attributes::TRACE_PARENT.as_bytes(),
            own.to_string().as_bytes(),
        );
        event.timed = true;
        event.attributes.extend(&entry).then(|| {
            Span { own, parent: given.map(|given| given.span), start: since_1970() }.into()
        })
    }

    pub fn end(
        &self,
        span: Span,
        (plan, version): (&Arc<Plan>, u64),
        run: RunId,
        result: &Outcome,
    ) {
        let Ok(place) = self.traces.try_reserve() else {
            self.lost.fetch_add(1, Relaxed);
            return;
        };
        let stages = result
            .iter()
            .flatten()
            .flat_map(|output| attributes::timings(&output.attributes))
            .collect();
        let error = result.as_ref().err().map(|failure| match failure.problem(plan, run) {
            tactus_model::Problem { stage: Some(stage), detail, .. } => {
                format!("stage `{stage}`: {detail}")
            }
            problem => problem.detail,
        });
        place.send(Some(Trace {
            span,
            end: since_1970(),
            plan: plan.clone(),
            version,
            run,
            stages,
            error,
        }));
    }

    /// Has the task post what it has, and end.
    pub async fn close(&self) {
        let _ = self.traces.send(None).await;
    }
}

async fn export(
    mut queued: mpsc::Receiver<Option<Trace>>,
    mut poster: Poster,
    node: String,
    lost: Arc<AtomicU64>,
) {
    let (mut batch, mut is_failing, mut is_closed) = (Vec::new(), false, false);
    let headers =
        HeaderMap::from_iter([(header::CONTENT_TYPE, HeaderValue::from_static(attributes::JSON))]);
    let resource = json!({ "attributes": [pair("service.name", "tactus"), pair("service.instance.id", &node)] });
    while !is_closed && queued.recv_many(&mut batch, BATCH).await > 0 {
        is_closed = batch.iter().any(Option::is_none);
        let spans: Vec<_> = batch.iter().flatten().flat_map(Trace::spans).collect();
        let request = json!({ "resourceSpans": [{ "resource": resource, "scopeSpans": [{ "scope": { "name": "tactus" }, "spans": spans }] }] });
        let posted = if spans.is_empty() {
            Ok(())
        } else {
            poster.post(headers.clone(), request.to_string().into()).await
        };
        if let Err(why) = &posted {
            lost.fetch_add(batch.len() as u64, Relaxed);
            if !is_failing {
                eprintln!("warning: cannot export traces for now: {why}");
            }
        }
        is_failing = posted.is_err();
        if std::mem::take(&mut batch).len() < BATCH && !is_closed {
            sleep(GATHER).await;
        }
    }
}

impl Trace {
    fn spans(&self) -> Vec<Value> {
        let Self { span: Span { own, parent, start }, end, plan, version, run, stages, error } =
            self;
        let span = |name: &str, kind: u8, id: u64, parent: Option<u64>, times: [Duration; 2]| {
            json!({
                "traceId": format!("{:032x}", own.trace),
                "spanId": format!("{id:016x}"),
                "parentSpanId": parent.map(|parent| format!("{parent:016x}")).unwrap_or_default(),
                "name": name,
                "kind": kind,
                "startTimeUnixNano": times[0].as_nanos().to_string(),
                "endTimeUnixNano": times[1].as_nanos().to_string(),
            })
        };
        let mut whole = span(&plan.name, SERVER, own.span, *parent, [*start, *end]);
        whole["attributes"] = json!([
            pair("faas.invocation_id", &run.to_string()),
            pair("faas.version", &version.to_string()),
            pair("tactus.class", &plan.class.value),
        ]);
        if let Some(error) = error {
            whole["status"] = json!({ "code": ERROR, "message": error });
        }
        let stages = stages.iter().filter_map(|&(id, time, end)| {
            let (name, id) = (&plan.stages.get(id)?.name, rand::random::<u64>().max(1));
            Some(span(name, INTERNAL, id, Some(own.span), [end.saturating_sub(time), end]))
        });
        stages.chain([whole]).collect()
    }
}

fn pair(key: &str, value: &str) -> Value {
    json!({ "key": key, "value": { "stringValue": value } })
}
