//! What becomes of a run's record, whichever backend keeps it.

use std::time::Duration;

use tactus_model::{
    Delivery, Problem, Record, RunId, Selection, Status, Terms, Timestamp, show_time,
};

use super::Outcome;

/// How many runs a listing has if the caller does not say.
const USUAL_LIMIT: usize = 50;

/// The record of a run that waits.
pub fn queued(run: RunId, workflow: String, accepted_us: Timestamp, auth: bool) -> Record {
    let (finished_us, expires_us, version, dropped, error) = Default::default();
    Record {
        run,
        workflow,
        status: Status::Queued,
        accepted_us,
        finished_us,
        expires_us,
        version,
        auth,
        dropped,
        error,
    }
}

/// Ends a run, and says how long it is to be kept.
pub fn end(
    record: &mut Record,
    terms: &Terms,
    version: Option<u64>,
    outcome: &Outcome,
    now: Timestamp,
) -> Duration {
    let keep = match outcome {
        Ok(output) => {
            (record.status, record.dropped) = (Status::Succeeded, output.is_none());
            terms.keep_succeeded
        }
        Err(problem) => {
            record.status = Status::Failed;
            record.error = Some(Problem { run: Some(record.run.to_string()), ..problem.clone() });
            terms.keep_failed
        }
    };
    (record.version, record.finished_us, record.expires_us) =
        (version, Some(now), Some(now.plus(keep)));
    keep
}

/// The record of a dead letter that is queued again, unless that is forbidden.
pub fn replayed(
    record: &Record,
    terms: &Terms,
    max_age: Option<Duration>,
    now: Timestamp,
) -> Result<Record, Problem> {
    let Record { run, workflow, accepted_us, auth, .. } = record;
    let why = match max_age.filter(|&limit| now.since(*accepted_us) >= limit) {
        _ if record.status != Status::Failed => "it has not failed".into(),
        _ if terms.delivery == Delivery::AtMostOnce => "it was accepted `at-most-once`".into(),
        Some(limit) => format!("it is older than the workflow's `max_age` of {}", show_time(limit)),
        None => return Ok(queued(*run, workflow.clone(), *accepted_us, *auth)),
    };
    Err(problem(409, format!("run {run} cannot be replayed, as {why}")))
}

/// Refuses to discard a run that has not ended.
pub fn may_discard(record: &Record) -> Result<(), Problem> {
    let refusal =
        || problem(409, format!("run {} cannot be discarded, as it has not ended", record.run));
    record.finished_us.map(drop).ok_or_else(refusal)
}

/// The most runs to list.
pub fn limit(selection: &Selection) -> usize {
    selection.limit.unwrap_or(USUAL_LIMIT).min(Selection::MAX_LIMIT)
}

/// Sorts a listing: the running, the queued, and then the last to have ended.
pub fn rank(record: &Record) -> impl Ord + use<> {
    (record.finished_us.map(std::cmp::Reverse), record.status != Status::Running)
}

/// Why a run fails that was waiting for a workflow which is gone.
pub fn removed() -> Problem {
    problem(404, "the workflow was removed before the run began")
}

/// Why a run fails that is found claimed.
pub fn interrupted() -> Problem {
    let detail =
        "the node stopped while the run was in progress, and `at-most-once` forbids another try";
    problem(503, detail)
}

/// The answer of a backend that has closed.
pub fn closed() -> Problem {
    problem(503, "the store of runs has closed")
}

fn problem(status: u16, detail: impl Into<String>) -> Problem {
    Problem::new(status.try_into().unwrap_or_default(), detail)
}
