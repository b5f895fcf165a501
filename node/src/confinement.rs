//! Deciding what each worker of a version may reach.

use std::env;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use tactus_model::Segment;
use tactus_model::{Function, Grants, Layout, Plan, Quota};
use tactus_sandbox::{Access, Container, Places, Sandbox, Walls};

use crate::users::Users;

/// Scripts call these by name, and a deploy cannot see that. So a spawned stage always has them.
const USUAL_INTERPRETERS: [&str; 2] = ["python3", "node"];

/// Finds out what this host can enforce. A process of its own does the trying, which spoils it.
pub fn probe_walls() -> Result<Walls> {
    let probe =
        Command::new("/proc/self/exe").arg0("tactus").arg("walls").stdin(Stdio::null()).output()?;
    serde_json::from_slice(&probe.stdout)
        .with_context(|| format!("cannot try the sandbox ({})", probe.status))
}

/// Where a function's programs are looked for.
pub(crate) fn search_path() -> String {
    env::var("PATH").unwrap_or("/usr/bin:/bin".into())
}

/// The variables that send pip to files.
const PIP_PATHS: [&str; 6] = [
    "PIP_CERT",
    "PIP_CLIENT_CERT",
    "PIP_CONFIG_FILE",
    "PIP_FIND_LINKS",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
];

/// All that the sandboxes of one version are made from.
pub(crate) struct Confinement {
    pub walls: Walls,
    pub users: Users,
    /// The node's own files.
    pub private: Vec<PathBuf>,
    pub grants: Grants,
    /// The version's files, and their compiled code.
    pub own: Vec<PathBuf>,

    pub state: PathBuf,
    pub cache: PathBuf,
    /// Its Python packages. Unlike the cache, the node never reads what is in it.
    pub packages: PathBuf,
    /// What the compiler and the installer may use.
    pub memory: usize,
}

pub(crate) struct Sandboxes {
    pub segments: Vec<Arc<Sandbox>>,
    pub compiler: Arc<Sandbox>,
    pub installer: Arc<Sandbox>,
}

impl Confinement {
    /// `hosted` says which segments run on this node. It blocks.
    pub fn sandboxes(self, plan: &Plan, layout: &Layout, hosted: &[bool]) -> Result<Sandboxes> {
        let working = &layout.working_folder();
        let user = self
            .walls
            .users
            .then(|| self.users.assign(&self.state, [&self.cache, &self.packages]))
            .transpose()
            .context("cannot give the workflow a user id")?;
        let sandbox = |places: Places, quota| Sandbox {
            walls: self.walls,
            user,
            places: places.finish(),
            quota,
            loopback: false,
            container: None,
        };
        let mut places = Places::system(self.private.clone());
        self.own.iter().for_each(|path| places.add_own(path, Access::Read));

        let mut compiler = places.clone();
        compiler.add_own(&self.cache, Access::Write);
        let mut installer = places.clone();
        installer.add_own(&self.packages, Access::Write);
        let named = PIP_PATHS.into_iter().flat_map(std::env::var).collect::<Vec<_>>().join(" ");
        let paths = named.split_whitespace().map(Path::new).filter(|path| path.is_absolute());
        for path in paths
            .chain([Path::new("/etc/pip.conf")])
            .chain(self.grants.read.iter().map(AsRef::as_ref))
        {
            installer.add(path, Access::Read, false);
        }
        for stage in plan.stages.iter().filter(|stage| stage.requirements.is_some()) {
            installer.add_program(
                "python3",
                working,
                &stage.env.get("PATH").cloned().unwrap_or_else(search_path),
            );
        }
        let quota = Quota {
            memory: self.memory,
            processes: 1024,
            log_rate: 1 << 20,
            network: false,
            secrets: Vec::new(),
            container: None,
        };

        places.add_own(&self.state, Access::Write);
        let Grants { read, write, devices, .. } = &self.grants;
        for (paths, access) in
            [(read, Access::Read), (write, Access::Write), (devices, Access::Device)]
        {
            paths.iter().for_each(|path| places.add(path, access, true));
        }
        let segment = |(index, segment): (usize, &Segment)| {
            let mut places = places.clone();
            for stage in plan.stages_of(index) {
                let Some(own) = stage.function.value.program() else { continue };
                if stage.requirements.is_some() {
                    places.add_own(&self.packages, Access::Read);
                }
                let search = stage.env.get("PATH").cloned().unwrap_or_else(search_path);
                for program in USUAL_INTERPRETERS.into_iter().chain([own]) {
                    places.add_program(program, working, &search);
                }
            }
            let (quota, first) = (&segment.quota, &plan.stages[segment.stages[0]].name);
            let has_lambda = plan
                .stages_of(index)
                .any(|stage| matches!(stage.function.value, Function::Lambda(_)));
            let loopback = has_lambda && !quota.network && hosted[index];
            ensure!(
                !loopback || self.walls.mounts,
                "stage `{first}`: a `lambda` needs a loopback, and this host cannot give it one \
                 of its own; allow user namespaces, or set `network = true`"
            );
            let find = |name: &String| {
                let refusal = || format!("stage `{first}` cannot run in the container `{name}`");
                self.container(name, &plan.name, layout).with_context(refusal)
            };
            let container =
                quota.container.as_ref().filter(|_| hosted[index]).map(find).transpose()?;
            Ok(Arc::new(Sandbox { loopback, container, ..sandbox(places, quota.clone()) }))
        };
        Ok(Sandboxes {
            segments: plan.segments.iter().enumerate().map(segment).collect::<Result<_>>()?,
            installer: sandbox(installer, Quota { network: true, ..quota.clone() }).into(),
            compiler: sandbox(compiler, quota).into(),
        })
    }

    fn container(&self, name: &str, workflow: &str, layout: &Layout) -> Result<Container> {
        ensure!(
            self.grants.containers.iter().any(|granted| granted == name),
            "the node file must list it in `containers` under [grant.{workflow}]"
        );
        ensure!(
            self.walls.users && self.walls.mounts,
            "only a node that runs as root can enter one, and keep the stage to its limits"
        );
        Container::find(name, layout.root().into(), self.state.clone()).map_err(|why| anyhow!(why))
    }
}

/// Says which granted path is not there. One that goes away later is only left out.
pub(crate) fn check_grants(
    Grants { read, write, devices, .. }: &Grants,
    workflow: &str,
) -> Result<(), String> {
    let absent = [read, write, devices].into_iter().flatten().find(|path| !path.exists());
    absent.map_or(Ok(()), |path| {
        Err(format!("[grant.{workflow}] names {}, which is not there", path.display()))
    })
}
