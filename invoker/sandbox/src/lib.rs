//! Confining a worker, and all that it starts.
//!
//! There are four [`Walls`], and a host may lack any: a user id for each workflow, a mount namespace
//! that shows only some [`Place`]s, Landlock on those same places, and seccomp. Each is built from
//! one [`Sandbox`], and seccomp takes over what a missing one would have done. The [`Warden`] counts
//! memory and processes from outside, and answers the calls that seccomp cannot judge by itself.

mod container;
mod identity;
mod landlock;
mod loopback;
mod places;
mod programs;
mod seccomp;
mod view;
mod walls;
mod warden;

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use rustix::process::{DumpableBehavior, set_dumpable_behavior};
use serde::{Deserialize, Serialize};
use tactus_model::Quota;

pub use container::Container;
pub use identity::{adopt, user_ids};
pub use places::{Access, Place, Places};
pub use programs::interpreter_of;
pub use walls::{Promise, Walls};
pub use warden::{Verdict, Ward, Warden};

/// All that one worker may reach and use.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Sandbox {
    /// What this host can enforce.
    pub walls: Walls,
    /// Its user and group id, if the host lets it have its own.
    pub user: Option<u32>,
    /// Its files.
    pub places: Vec<Place>,
    /// Its network, memory and processes.
    pub quota: Quota,
    /// Whether it has a network of its own, with only a loopback.
    pub loopback: bool,
    /// The container whose files it has instead of its places.
    pub container: Option<Container>,
}

impl Sandbox {
    /// Confines this process for good, in the folder `working`, with a new `scratch` folder to write
    /// to. It must have one thread. Returns the warden's end of its filter.
    pub fn enter(&self, working: &Path, scratch: &Path) -> io::Result<Option<OwnedFd>> {
        // A binary with file capabilities starts unable to write its own files in `/proc`.
        set_dumpable_behavior(DumpableBehavior::Dumpable)?;
        for folder in [scratch, &scratch.join("tmp")] {
            fs::create_dir_all(folder)?;
            std::os::unix::fs::chown(folder, self.user, self.user)?;
        }
        let own = Place { path: scratch.into(), access: Access::Write, granted: false };
        let mut found = places::find(self.places.iter().cloned().chain([own]));
        identity::limit(self.quota.processes)?;
        let ruleset = self.walls.landlock.then(landlock::Rules::new).transpose();
        let mut rules = step("use Landlock", ruleset)?;
        if let Some(container) = &self.container {
            step("enter the container", container.enter(scratch))?;
            found.places = vec![Place { path: "/".into(), access: Access::Write, granted: false }];
        } else if self.walls.mounts {
            step("make its mount namespace", view::enter(self, &found, scratch))?;
        }
        if self.loopback {
            step("make its network namespace", loopback::enter())?;
        }
        env::set_current_dir(working)?;
        if let Some(rules) = &mut rules {
            step(
                "use Landlock",
                rules.allow(&found.places, self.walls.mounts && self.container.is_none()),
            )?;
        }
        step("give up its privileges", identity::assume(self, &found.places))?;
        // So does a process that has changed its user.
        set_dumpable_behavior(DumpableBehavior::Dumpable)?;
        step("use Landlock", rules.map_or(Ok(()), landlock::Rules::enforce))?;
        step("use seccomp", self.walls.seccomp.then(|| seccomp::install(self)).transpose())
    }

    /// The folders beneath which it may write, beside its scratch folder.
    pub fn writable(&self) -> impl Iterator<Item = PathBuf> {
        let places = self.places.iter().filter(|place| place.access == Access::Write);
        places.map(|place| place.path.clone())
    }

    /// What `$TMPDIR` is for a worker with this scratch folder.
    pub fn tmp(&self, scratch: &Path) -> PathBuf {
        if self.walls.mounts && self.container.is_none() {
            view::SHORT_TMP.into()
        } else {
            scratch.join("tmp")
        }
    }

    /// Whether `path` is in a temporary folder that it has to itself.
    pub fn is_scratch(&self, path: &Path) -> bool {
        self.walls.mounts && view::PRIVATE_FOLDERS.iter().any(|folder| path.starts_with(folder))
    }

    /// Whether it may read `path`.
    pub fn shows(&self, path: &Path) -> bool {
        let real = |path: &Path| fs::canonicalize(path).unwrap_or(path.into());
        self.places.iter().any(|place| real(path).starts_with(real(&place.path)))
    }
}

fn step<T>(what: &str, outcome: io::Result<T>) -> io::Result<T> {
    outcome.map_err(|error| {
        io::Error::new(error.kind(), format!("the sandbox cannot {what}: {error}"))
    })
}

/// The result of a raw system call.
fn checked(result: libc::c_long) -> io::Result<libc::c_long> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}
