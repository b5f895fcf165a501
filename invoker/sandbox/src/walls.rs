//! What this host can enforce, and so what is promised on it.

use rustix::process::{DumpableBehavior, geteuid, set_dumpable_behavior};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{identity, landlock, seccomp, view};

/// The means of confinement that work here.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Walls {
    /// Whether the node is root, and workers that are not given a user id would be too.
    pub root: bool,
    /// A user id for each workflow.
    pub users: bool,
    /// A mount namespace for each worker.
    pub mounts: bool,
    /// Landlock on files.
    pub landlock: bool,
    /// Landlock on signals and abstract sockets too.
    pub scopes: bool,
    /// A filter of system calls, which can ask the warden.
    pub seccomp: bool,
}

/// One thing that functions cannot do, and whether this host sees to it.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Promise {
    /// `files`, `network`, `processes` or `privileges`.
    pub subject: String,
    /// What enforces it. If nothing does, it is not kept.
    pub by: Vec<String>,
    /// If it is not kept, how to change that.
    pub fix: Option<String>,
}

impl Walls {
    /// Tries each one. That spoils this process, which must have one thread and soon exit.
    pub fn probe() -> Self {
        let (root, users) = (geteuid().is_root(), identity::may_switch());
        let mounts = set_dumpable_behavior(DumpableBehavior::Dumpable).is_ok()
            && view::try_one(!users, "/dev".as_ref()).is_ok();
        let (landlock, scopes) = landlock::probe();
        Self { root, users, mounts, landlock, scopes, seccomp: seccomp::try_one().is_ok() }
    }

    /// What they come to.
    pub fn promises(self) -> [Promise; 4] {
        let Self { root, users, mounts, landlock, scopes, seccomp } = self;
        let user = (users, "a user id for each workflow");
        let filter = "use Linux 5.5 or newer with seccomp, on x86-64, ARM64 or RISC-V, and not under a runtime that listens to seccomp itself";
        let enable =
            "add `landlock` to `lsm=` on the kernel's command line, or allow user namespaces";
        let promise = |subject: &str, kept: bool, means: &[(bool, &str)], fix: &str| Promise {
            subject: subject.into(),
            by: means
                .iter()
                .filter(|&&(has, _)| has && kept)
                .map(|&(_, name)| name.into())
                .collect(),
            fix: (!kept).then(|| fix.into()),
        };
        [
            promise(
                "files",
                // Without Landlock, only another user id keeps a worker out of `/proc/PID/root`.
                landlock && (mounts || seccomp) || mounts && (users || !root),
                &[(landlock, "Landlock"), (mounts, "a mount namespace"), user],
                if landlock { filter } else { enable },
            ),
            promise("network", seccomp, &[(true, "seccomp")], filter),
            promise("processes", seccomp, &[(true, "seccomp"), (scopes, "Landlock"), user], filter),
            promise(
                "privileges",
                users || !root,
                &[(true, "no_new_privs"), user],
                "run the node as an ordinary user, or as a root that may use other user ids",
            ),
        ]
    }
}
