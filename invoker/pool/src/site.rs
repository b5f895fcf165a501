//! What the node has set up for one version, from which its workers are started.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tactus_host::{Policy, Schedule};
use tactus_model::{Function, Layout, Packages, Plan, Secrets, StageId};
use tactus_protocol::{Compile, Install, Launch, Orders, Serve};
use tactus_sandbox::{Container, Sandbox, Verdict, Warden};

use crate::launcher::Launcher;
use crate::process::Process;
use crate::seats::Seats;

const CHORE_LIMIT: Duration = Duration::from_secs(600);

/// One version of a workflow, unpacked on this node.
pub struct Site {
    /// The workflow.
    pub plan: Arc<Plan>,
    /// Where its files are.
    pub layout: Layout,
    /// Where the machine code of each WASM stage is kept.
    pub code: BTreeMap<StageId, PathBuf>,
    /// Where the Python packages of each stage are.
    pub packages: BTreeMap<StageId, PathBuf>,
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
        self.run_chore("compiler", &Orders::Compile(modules), BTreeMap::new(), sandbox).await
    }

    /// Makes sure that every stage has its `requirements`. Pip gets the node's settings for itself.
    pub async fn install_packages(&self, sandbox: Arc<Sandbox>) -> Result<(), String> {
        let order = |(&id, folder): (&StageId, &PathBuf)| {
            let stage = &self.plan.stages[id];
            let arguments = match &stage.requirements.as_ref()?.value {
                Packages::File(path) => {
                    vec!["--requirement".into(), self.layout.place(path).display().to_string()]
                }
                Packages::List(words) => words.clone(),
            };
            let search = stage.env.get("PATH").unwrap_or(&self.search).clone();
            Some(Install { stage: stage.name.clone(), search, arguments, folder: folder.clone() })
        };
        let orders: Vec<_> = self.packages.iter().filter_map(order).collect();
        if orders.is_empty() {
            return Ok(());
        }
        let is_pips = |key: &str| {
            key.starts_with("PIP_")
                || key.starts_with("SSL_CERT_")
                || key.to_lowercase().ends_with("_proxy")
        };
        let mut env: BTreeMap<_, _> =
            tactus_host::variables().filter(|(key, _)| is_pips(key)).collect();
        let tmp = sandbox.tmp(&self.scratch.join("installer")).display().to_string();
        env.extend([
            ("HOME".into(), tmp.clone()),
            ("TMPDIR".into(), tmp),
            ("LANG".into(), "C.UTF-8".into()),
        ]);
        self.run_chore("installer", &Orders::Install(orders), env, sandbox).await
    }

    async fn run_chore(
        &self,
        name: &str,
        orders: &Orders,
        env: BTreeMap<String, String>,
        sandbox: Arc<Sandbox>,
    ) -> Result<(), String> {
        let (title, folder) = (format!("{}/{name}", self.plan.name), self.layout.working_folder());
        let launch = Launch { title, folder, env, sandbox, scratch: self.scratch.join(name) };
        let (process, request) =
            Process::prepare(orders, None, launch, Schedule::anywhere(self.ordinary))?;
        process.start(request, self, name.into(), || 0, CHORE_LIMIT).await.map(drop)
    }

    /// The orders and the launch request for worker number `id`.
    pub(crate) fn brief(&self, segment: usize, id: u64) -> (Serve, Launch) {
        let scratch = self.scratch.join(id.to_string());
        let sandbox = &self.sandboxes[segment];
        // Its folders, as the worker sees them.
        let (layout, own_scratch, state) = match sandbox.container {
            Some(_) => (
                self.layout.moved_to(Container::FILES.into()),
                Container::SCRATCH.into(),
                Container::STATE.into(),
            ),
            None => (self.layout.clone(), scratch.clone(), self.state.clone()),
        };
        let tmp = sandbox.tmp(&own_scratch).display().to_string();
        let mut env = BTreeMap::from([
            ("HOME".into(), tmp.clone()),
            ("LANG".into(), "C.UTF-8".into()),
            ("PATH".into(), self.search.clone()),
            ("TACTUS_STATE".into(), state.display().to_string()),
            ("TMPDIR".into(), tmp),
            ("USER".into(), "tactus".into()),
        ]);
        let named =
            |(name, _): &(String, String)| self.plan.segments[segment].quota.secrets.contains(name);
        env.extend(self.secrets.0.clone().into_iter().filter(named));
        let mut process_env = env.clone();
        process_env.extend(self.plan.segments[segment].env.clone().unwrap_or_default());
        if let Some(container) = &sandbox.container {
            let theirs = container.env.clone().into_iter();
            env.extend(
                theirs.filter(|(name, _)| name == "PATH" || !process_env.contains_key(name)),
            );
        }
        let folder = layout.working_folder();
        let first = &self.plan.stages[self.plan.segments[segment].stages[0]].name;
        let Posting { schedule, realtime, .. } = &self.postings[segment];
        let serve = Serve {
            plan: self.plan.clone(),
            segment,
            layout,
            code: self.code.clone(),
            packages: self.packages.clone(),
            env,
            scratch: own_scratch,
            state,
            schedule: schedule.clone(),
            reserve: *realtime,
            hosted: self.hosted.iter().filter(|&&is_hosted| is_hosted).count(),
        };
        let launch = Launch {
            title: format!("{}/{first}", self.plan.name),
            folder,
            env: process_env,
            sandbox: sandbox.clone(),
            scratch,
        };
        (serve, launch)
    }

    /// Who can write to the log of a worker of `segment` without a tag.
    pub(crate) fn author(&self, segment: usize) -> String {
        let libraries: Vec<&str> = self
            .plan
            .stages_of(segment)
            .filter(|stage| {
                matches!(
                    stage.function.value,
                    Function::Dlf(_) | Function::Python(_) | Function::Lambda(_)
                )
            })
            .map(|stage| stage.name.as_str())
            .collect();
        if libraries.is_empty() { "worker".into() } else { libraries.join("+") }
    }
}
