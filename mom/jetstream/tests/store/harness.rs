//! Backends to test, and short ways to use them.

use std::ops::Deref;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use bytes::Bytes;
use tactus_disk::Disk;
use tactus_jetstream::JetStream;
use tactus_model::{Delivery, Problem, Record, RunId, Selection, Status, Terms, Timestamp};
use tactus_mom::backend::{Answer, Backend, Handout, Intake, Stored, Subscription};
use tactus_testbed::Nats;
use tempfile::TempDir;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

const PATIENCE: Duration = Duration::from_secs(90);
const DAY: Duration = Duration::from_secs(86_400);

/// A node's store, with a runtime of its own. Dropping it is a crash.
pub struct Node {
    store: Arc<JetStream>,
    runtime: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Node {
    /// It may not have reached a server yet.
    pub async fn start(servers: &Nats) -> Self {
        let settings = tactus_model::Nats { urls: servers.urls(), ..Default::default() };
        let ((made, store), (kill, killed)) = (oneshot::channel(), oneshot::channel());
        let thread = thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            runtime.unwrap().block_on(async {
                let nats = tactus_nats::connect(&settings, "test").await.unwrap();
                drop((made.send(JetStream::new(nats, "test")), killed.await));
            });
        });
        Self { store: store.await.unwrap().into(), runtime: Some((kill, thread)) }
    }

    pub async fn ready(servers: &Nats) -> Self {
        let node = Self::start(servers).await;
        insist(|| node.list(all())).await;
        node
    }
}

impl Deref for Node {
    type Target = Arc<JetStream>;

    fn deref(&self) -> &Arc<JetStream> {
        &self.store
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        let (kill, thread) = self.runtime.take().unwrap();
        drop(kill);
        thread.join().unwrap();
    }
}

/// A store that outlives the node that uses it.
pub enum Site {
    Disk(Arc<Disk>, TempDir),
    Cluster(Node, Nats),
}

impl Site {
    pub async fn disk() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self::Disk(Disk::open(folder.path().into()).unwrap().into(), folder)
    }

    pub async fn jetstream() -> Self {
        let servers = Nats::start(1);
        Self::Cluster(Node::ready(&servers).await, servers)
    }

    /// The old node writes nothing more, whatever becomes of its receipts.
    pub async fn restart(self) -> Self {
        match self {
            Self::Disk(disk, folder) => {
                disk.close().await;
                Self::Disk(Disk::open(folder.path().into()).unwrap().into(), folder)
            }
            Self::Cluster(node, servers) => {
                drop(node);
                Self::Cluster(Node::ready(&servers).await, servers)
            }
        }
    }

    /// Waits until the servers hold nothing of any run.
    pub async fn until_empty(&self) {
        assert_eq!(counts(&**self).await, [0; 3]);
        let Self::Cluster(_, servers) = self else { return };
        for stream in ["queue", "rows", "ended", "bodies"] {
            let info = || servers.ask(&format!("STREAM.INFO.tactus-runs-{stream}"), "");
            eventually(stream, async || info().contains(r#""messages":0,"#).then_some(())).await;
        }
    }
}

impl Deref for Site {
    type Target = dyn Backend;

    fn deref(&self) -> &Self::Target {
        match self {
            Self::Disk(disk, _) => &**disk,
            Self::Cluster(node, _) => &***node,
        }
    }
}

pub fn event(body: impl Into<Bytes>) -> Stored {
    Stored { attributes: Bytes::new(), body: body.into() }
}

/// Bytes in which no two parts are alike.
pub fn noise(length: usize) -> Bytes {
    let mut bytes = vec![0; length];
    bytes.chunks_mut(1000).for_each(|chunk| chunk[0] = rand::random());
    bytes.into()
}

/// For the workflow `w`.
pub fn intake(body: impl Into<Bytes>) -> Intake {
    let accepted = Timestamp::now();
    Intake {
        run: RunId::sortable(accepted, rand::random()),
        workflow: "w".into(),
        accepted,
        idempotency_key: None,
        terms: Terms { delivery: Delivery::AtLeastOnce, keep_succeeded: DAY, keep_failed: DAY },
        auth: false,
        event: event(body),
    }
}

pub fn keyed(key: &str, body: impl Into<Bytes>) -> Intake {
    Intake { idempotency_key: Some(key.into()), ..intake(body) }
}

pub fn at_most_once(body: &'static str) -> Intake {
    let intake = intake(body);
    Intake { terms: Terms { delivery: Delivery::AtMostOnce, ..intake.terms }, ..intake }
}

pub fn all() -> Selection {
    Selection { workflow: None, status: None, limit: None }
}

pub async fn accept_each(
    store: &dyn Backend,
    intakes: impl IntoIterator<Item = Intake>,
) -> Vec<RunId> {
    let mut runs = Vec::new();
    for intake in intakes {
        runs.push(store.accept(intake).await.unwrap().run);
    }
    runs
}

pub async fn soon<T>(future: impl Future<Output = T>) -> T {
    timeout(PATIENCE, future).await.expect("it ends")
}

/// At least that many.
pub async fn take(subscription: &mut Box<dyn Subscription>, count: usize) -> Vec<Handout> {
    let mut handouts = Vec::new();
    while handouts.len() < count {
        handouts.extend(soon(subscription.next()).await.unwrap());
    }
    handouts
}

pub fn ids(handouts: &[Handout]) -> Vec<RunId> {
    handouts.iter().map(|handout| handout.run).collect()
}

pub fn echo(handout: Handout) {
    handout.receipt.finish(Some(1), Ok(Some(handout.event)));
}

pub fn fail(handout: Handout) {
    handout.receipt.finish(Some(1), Err(Problem::new(http::StatusCode::BAD_GATEWAY, "it broke")));
}

pub async fn eventually<T>(what: &str, mut attempt: impl AsyncFnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        match attempt().await {
            Some(answer) => return answer,
            None => assert!(start.elapsed() < PATIENCE, "gave up waiting for {what}"),
        }
        sleep(Duration::from_millis(20)).await;
    }
}

/// Asks again after each 503.
pub async fn insist<T>(ask: impl Fn() -> Answer<T>) -> T {
    let attempt = async || ask().await.inspect_err(|why| assert_eq!(why.status, 503, "{why}")).ok();
    eventually("an answer", attempt).await
}

pub async fn ended(store: &dyn Backend, run: RunId) -> Record {
    let attempt =
        async || Some(insist(|| store.find(run)).await).filter(|run| run.finished_us.is_some());
    eventually("the run to end", attempt).await
}

/// The unfinished, the succeeded and the failed.
pub async fn counts(store: &dyn Backend) -> [u64; 3] {
    let listing = insist(|| store.list(Selection { limit: Some(0), ..all() })).await;
    [listing.unfinished, listing.succeeded, listing.failed]
}

pub async fn until_counts(store: &dyn Backend, wanted: [u64; 3]) {
    let attempt = async || (counts(store).await == wanted).then_some(());
    eventually(&format!("the counts {wanted:?}"), attempt).await;
}

pub async fn listed(store: &dyn Backend, status: Option<Status>, limit: usize) -> Vec<RunId> {
    let listing = store.list(Selection { status, limit: Some(limit), ..all() }).await.unwrap();
    listing.runs.iter().map(|record| record.run).collect()
}

#[track_caller]
pub fn refused<T>(answer: Result<T, Problem>, status: u16, words: &str) {
    let problem = answer.err().expect("it is refused");
    assert!(problem.status == status && problem.detail.contains(words), "{problem:?}");
}
