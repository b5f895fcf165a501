//! What the node has set up for one version, from which its workers are started.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tactus_host::{Policy, Schedule};
use tactus_model::{Function, Layout, Plan, Secrets, StageId};
use tactus_protocol::{Compile, Launch, Orders, Serve};
use tactus_sandbox::{Sandbox, Verdict, Warden};

use crate::launcher::Launcher;
use crate::process::Process;
use crate::seats::Seats;

const COMPILE_LIMIT: Duration = Duration::from_secs(600);

/// One version of a workflow, unpacked on this node.
pub struct Site {
    /// The workflow.
    pub plan: Arc<Plan>,
    /// Where its files are.
    pub layout: Layout,
    /// Where the machine code of each WASM stage is kept.
    pub code: BTreeMap<StageId, PathBuf>,
    /// Where its workers make their scratch folders.
    pub scratch: PathBuf,
    /// `$TACTUS_STATE`.
    pub state: PathBuf,
    /// Whether each segment runs on this node at all.
    pub hosted: Vec<bool>,
    /// How the workers of each segment run.
    pub postings: Vec<Posting>,
    /// What the workers of each segment may reach.
    pub sandboxes: Vec<Arc<Sandbox>>,
    /// The values of the secrets that it names.
    pub secrets: Arc<Secrets>,
    /// `$PATH`.
    pub search: String,
    /// The workers that each pool keeps ready.
    pub warm: usize,
    /// How the compiler runs.
    pub ordinary: Policy,
    /// A file that all versions of the workflow lock, opened for this one.
    pub lock: File,
    /// The way to the supervisor.
    pub launcher: Launcher,
    /// Who holds its workers to their limits.
    pub warden: Warden,
    /// Adds a line of the warden's to its log.
    pub note: Arc<dyn Fn(String) + Send + Sync>,
    /// Called for each new worker. It must not block.
    pub listen: Box<dyn Fn(Output) + Send + Sync>,
}

/// What a worker writes, and what it leaves behind once that ends.
#[derive(Debug)]
pub struct Output {
    /// Its standard output and error.
    pub pipe: OwnedFd,
    /// Who writes the lines that have no tag.
    pub author: String,
    /// Its scratch folder, to remove.
    pub scratch: PathBuf,
    /// What it may reach, and how much it may write here.
    pub sandbox: Arc<Sandbox>,
    /// How to have it killed if it writes more.
    pub verdict: Verdict,
}

/// What the class of a segment gives its workers.
#[derive(Debug, Clone)]
pub struct Posting {
    /// What is in force.
    pub schedule: Schedule,
    /// Whether the class asked for real time.
    pub realtime: bool,
    /// The limit on its pools' growth.
    pub seats: Arc<Seats>,
}

impl Site {
    /// Whether this version may have workers. A singleton may once every other version's are gone,
    /// and no other may while it has any. The lock is a file's, so that holds across restarts too.
    pub(crate) fn claim(&self) -> bool {
        if self.plan.singleton { self.lock.try_lock() } else { self.lock.try_lock_shared() }.is_ok()
    }

    /// Makes sure that every WASM stage has machine code at its path in `cache`. An ordinary process of its own does the
    /// compiling, so that no worker pays for it in memory, and no real-time thread in time.
    pub async fn compile(
        &self,
        cache: &BTreeMap<StageId, PathBuf>,
        sandbox: Arc<Sandbox>,
    ) -> Result<(), String> {
        let modules: Vec<Compile> = (cache.iter())
            .filter_map(|(&id, code)| {
                let stage = &self.plan.stages[id];
                let Function::Wasm(path) = &stage.function.value else { return None };
                let module = self.layout.place(path);
                Some(Compile { stage: stage.name.clone(), module, code: code.clone() })
            })
            .collect();
        if modules.is_empty() {
            return Ok(());
        }
        let launch = Launch {
            title: format!("{}/compiler", self.plan.name),
            folder: self.layout.working_folder(),
            env: BTreeMap::new(),

            sandbox,
            scratch: self.scratch.join("compiler"),
        };
        let (process, request) = Process::prepare(
            &Orders::Compile(modules),
            None,
            launch,
            Schedule::anywhere(self.ordinary),
        )?;
        process.start(request, self, "compiler".into(), || 0, COMPILE_LIMIT).await.map(drop)
    }

    /// The orders and the launch request for worker number `id`.
    pub(crate) fn brief(&self, segment: usize, id: u64) -> (Serve, Launch) {
        let scratch = self.scratch.join(id.to_string());
        let tmp = self.sandboxes[segment].tmp(&scratch).display().to_string();
        let mut env = BTreeMap::from([
            ("HOME".into(), tmp.clone()),
            ("LANG".into(), "C.UTF-8".into()),
            ("PATH".into(), self.search.clone()),
            ("TACTUS_STATE".into(), self.state.display().to_string()),
            ("TMPDIR".into(), tmp),
            ("USER".into(), "tactus".into()),
        ]);
        let named =
            |(name, _): &(String, String)| self.plan.segments[segment].quota.secrets.contains(name);
        env.extend(self.secrets.0.clone().into_iter().filter(named));
        let mut process_env = env.clone();
        process_env.extend(self.plan.segments[segment].env.clone().unwrap_or_default());
        let first = &self.plan.stages[self.plan.segments[segment].stages[0]].name;
        let Posting { schedule, realtime, .. } = &self.postings[segment];
        let serve = Serve {
            plan: self.plan.clone(),
            segment,
            layout: self.layout.clone(),
            code: self.code.clone(),
            env,
            scratch: scratch.clone(),
            state: self.state.clone(),
            schedule: schedule.clone(),
            reserve: *realtime,
            hosted: self.hosted.iter().filter(|&&is_hosted| is_hosted).count(),
        };
        let launch = Launch {
            title: format!("{}/{first}", self.plan.name),
            folder: self.layout.working_folder(),
            env: process_env,
            sandbox: self.sandboxes[segment].clone(),
            scratch,
        };
        (serve, launch)
    }

    /// Who can write to the log of a worker of `segment` without a tag.
    pub(crate) fn author(&self, segment: usize) -> String {
        let libraries: Vec<&str> = self
            .plan
            .stages_of(segment)
            .filter(|stage| matches!(stage.function.value, Function::Dlf(_)))
            .map(|stage| stage.name.as_str())
            .collect();
        if libraries.is_empty() { "worker".into() } else { libraries.join("+") }
    }
}
