//! Deciding what each worker of a version may reach.

use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex, PoisonError};
use std::{env, fs, io};

use anyhow::{Context, Result};
use tactus_model::{Function, Grants, Plan, Quota};
use tactus_sandbox::{Access, Places, Sandbox, Walls, adopt, user_ids};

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

/// All that the sandboxes of one version are made from.
pub(crate) struct Confinement {
    pub walls: Walls,
    /// The node's own files.
    pub private: Vec<PathBuf>,
    pub grants: Grants,
    /// The version's files, and their compiled code.
    pub own: Vec<PathBuf>,

    pub state: PathBuf,
    pub cache: PathBuf,
    /// What the compiler may use.
    pub memory: usize,
}

impl Confinement {
    /// Those of the segments, and the compiler's. It blocks.
    pub fn sandboxes(
        self,
        plan: &Plan,
        working: &Path,
    ) -> Result<(Vec<Arc<Sandbox>>, Arc<Sandbox>)> {
        let user = self
            .walls
            .users
            .then(|| self.user())
            .transpose()
            .context("cannot give the workflow a user id")?;
        let sandbox = |places: Places, quota| {
            Arc::new(Sandbox { walls: self.walls, user, places: places.finish(), quota })
        };
        let mut places = Places::system(self.private.clone());
        self.own.iter().for_each(|path| places.add_own(path, Access::Read));

        let mut compiler = places.clone();
        compiler.add_own(&self.cache, Access::Write);
        let quota = Quota {
            memory: self.memory,
            processes: 1024,
            log_rate: 1 << 20,
            network: false,
            secrets: Vec::new(),
        };

        places.add_own(&self.state, Access::Write);
        let Grants { read, write, devices } = &self.grants;
        for (paths, access) in
            [(read, Access::Read), (write, Access::Write), (devices, Access::Device)]
        {
            paths.iter().for_each(|path| places.add(path, access, true));
        }
        let segments = plan.segments.iter().enumerate().map(|(index, segment)| {
            let mut places = places.clone();
            for stage in plan.stages_of(index) {
                let Function::Spawn(words) = &stage.function.value else { continue };
                let search = stage.env.get("PATH").cloned().unwrap_or_else(search_path);
                for program in USUAL_INTERPRETERS.into_iter().chain([&*words[0]]) {
                    places.add_program(program, working, &search);
                }
            }
            sandbox(places, segment.quota.clone())
        });
        Ok((segments.collect(), sandbox(compiler, quota)))
    }

    /// The owner of its state folder, which so keeps the id across restarts; or else one that no
    /// other workflow has. By chance, as another node on this host may be choosing too.
    fn user(&self) -> io::Result<u32> {
        static CHOOSING: Mutex<()> = Mutex::new(());
        let _alone = CHOOSING.lock().unwrap_or_else(PoisonError::into_inner);
        let (ids, owner) =
            (user_ids(), |path: &Path| fs::metadata(path).map(|folder| folder.uid()));
        let mut user = owner(&self.state)?;
        let others = fs::read_dir(self.state.join(".."))?
            .flatten()
            .filter(|other| Some(&*other.file_name()) != self.state.file_name());
        let taken: HashSet<_> = others.flat_map(|other| owner(&other.path())).collect();
        if !ids.contains(&user) || taken.contains(&user) {
            let free = (rand::random_range(ids.clone())..ids.end)
                .chain(ids)
                .find(|id| !taken.contains(id));
            user = free.ok_or_else(|| {
                io::Error::other("all are taken; delete the state of removed workflows")
            })?;
        }
        [&self.state, &self.cache]
            .into_iter()
            .try_for_each(|folder| adopt(folder, user))
            .map(|()| user)
    }
}

/// Says which granted path is not there. One that goes away later is only left out.
pub(crate) fn check_grants(
    Grants { read, write, devices }: &Grants,
    workflow: &str,
) -> Result<(), String> {
    let absent = [read, write, devices].into_iter().flatten().find(|path| !path.exists());
    absent.map_or(Ok(()), |path| {
        Err(format!("[grant.{workflow}] names {}, which is not there", path.display()))
    })
}
