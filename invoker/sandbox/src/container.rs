//! Entering a running Docker or Podman container.
//!
//! A process that the engine starts is the engine's, and can be neither scheduled nor killed. So the
//! worker joins the container's namespaces itself, all but that of process ids, where orphans would
//! pass to the container's init.

use std::collections::BTreeMap;
use std::os::fd::AsFd;
use std::os::unix::fs::{chroot, symlink};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{fs, io};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::CWD;
use rustix::mount::{MoveMountFlags, move_mount};
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use rustix::thread::{ThreadNameSpaceType as Space, move_into_thread_name_spaces};
use serde::{Deserialize, Serialize};

use crate::{Access, Place, view};

/// The start of the node's variables that tell an engine's client where its containers are.
const CLIENT_VARIABLES: [&str; 5] = ["PATH", "HOME", "DOCKER_", "CONTAINER", "XDG_"];
const PATIENCE: Timespec = Timespec { tv_sec: 10, tv_nsec: 0 };

/// A container that was running at deploy, and what a worker takes into it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Container {
    /// The variables that its own processes have.
    pub env: BTreeMap<String, String>,
    name: String,
    engine: PathBuf,
    client_env: BTreeMap<String, String>,
    files: PathBuf,
    state: PathBuf,
}

impl Container {
    /// Where a worker in a container has the version's files.
    pub const FILES: &str = "/tactus/files";
    /// And `$TACTUS_STATE`.
    pub const STATE: &str = "/tactus/state";
    /// And its scratch folder.
    pub const SCRATCH: &str = "/tactus/scratch";
    /// This is there for as long as the container runs.
    pub const PROCESS: &str = "/tactus/container";

    /// Asks each engine on the `$PATH`. `files` and `state` are the host's folders.
    pub fn find(name: &str, files: PathBuf, state: PathBuf) -> Result<Self, String> {
        let client_env = tactus_host::variables()
            .filter(|(key, _)| CLIENT_VARIABLES.iter().any(|start| key.starts_with(start)));
        let (name, engine, client_env) = (name.into(), PathBuf::new(), client_env.collect());
        let mut container = Self { env: BTreeMap::new(), name, engine, client_env, files, state };
        let mut refusals = Vec::new();
        for engine in ["docker", "podman"].into_iter().flat_map(which::which) {
            container.engine = engine;
            match container.inspect() {
                Ok((_, env)) => return Ok(Self { env, ..container }),
                Err(why) => refusals.push(why.to_string()),
            }
        }
        refusals.extend(
            refusals.is_empty().then(|| "neither docker nor podman is on the node's PATH".into()),
        );
        Err(refusals.join("; "))
    }

    /// Its first process, which is another after each restart, and its variables.
    fn inspect(&self) -> io::Result<(Pid, BTreeMap<String, String>)> {
        let mut engine = Command::new(&self.engine);
        engine.args([
            "container",
            "inspect",
            "--format",
            "[{{.State.Pid}},{{json .Config.Env}}]",
            &self.name,
        ]);
        engine.env_clear().envs(&self.client_env).stdin(Stdio::null());
        let mut child = engine.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let refusal =
            |why: &str| io::Error::other(format!("{}: {}", self.engine.display(), why.trim()));
        let exit = pidfd_open(Pid::from_child(&child), PidfdFlags::empty())?;
        if poll(&mut [PollFd::new(&exit, PollFlags::IN)], Some(&PATIENCE)) == Ok(0) {
            child.kill().and_then(|()| child.wait())?;
            return Err(refusal("it gave no answer in 10 s"));
        }
        let output = child.wait_with_output()?;
        let (pid, env): (i32, Option<Vec<String>>) = serde_json::from_slice(&output.stdout)
            .map_err(|_| refusal(&String::from_utf8_lossy(&output.stderr)))?;
        let pid =
            Pid::from_raw(pid.max(0)).ok_or_else(|| refusal("the container is not running"))?;
        // An engine on another machine names a process of that machine.
        let space = fs::read_link(format!("/proc/{pid}/ns/mnt")).ok();
        if space.is_none() || space == fs::read_link("/proc/self/ns/mnt").ok() {
            return Err(refusal("the container's process is not one that this node can see"));
        }
        let pairs = env.iter().flatten().filter_map(|pair| pair.split_once('='));
        Ok((pid, pairs.map(|(key, value)| (key.into(), value.into())).collect()))
    }

    /// Makes a root of the container's folders, with the worker's own beside them, and enters it.
    pub(crate) fn enter(&self, scratch: &Path) -> io::Result<()> {
        let (pid, _) = self.inspect()?;
        let own = [
            (&*self.files, Self::FILES, Access::Read),
            (&*self.state, Self::STATE, Access::Write),
            (scratch, Self::SCRATCH, Access::Write),
            // The container's own has no entry for a process outside its ids.
            ("/proc".as_ref(), "/proc", Access::Read),
        ];
        let mut trees = Vec::new();
        for (path, inside, access) in own {
            let place = Place { path: path.into(), access, granted: false };
            trees.push((
                PathBuf::from(inside),
                true,
                view::copy(&place, &fs::metadata(path)?, None)?,
            ));
        }
        let spaces = Space::MOUNT
            | Space::NETWORK
            | Space::HOST_NAME_AND_NIS_DOMAIN_NAME
            | Space::INTER_PROCESS_COMMUNICATION;
        move_into_thread_name_spaces(pidfd_open(pid, PidfdFlags::empty())?.as_fd(), spaces)?;
        view::detach(false)?;
        let mut links = vec![(PathBuf::from(Self::PROCESS), PathBuf::from(format!("/proc/{pid}")))];
        for entry in fs::read_dir("/")? {
            let path = entry?.path();
            match fs::read_link(&path) {
                _ if path == *"/proc" || path == *"/tactus" => {}
                Ok(target) => links.push((path, target)),
                Err(_) => trees.push((path.clone(), path.is_dir(), view::clone_tree(&path)?)),
            }
        }
        let root = Path::new("/proc");
        view::mount_memory(root, 1 << 20)?;
        let inside = |path: &Path| root.join(path.strip_prefix("/").unwrap_or(path));
        let mask = rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o222));
        for (path, is_folder, tree) in trees {
            if is_folder {
                fs::create_dir_all(inside(&path))
            } else {
                fs::write(inside(&path), "")
            }?;
            move_mount(tree, "", CWD, inside(&path), MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?;
        }
        rustix::process::umask(mask);
        links.iter().try_for_each(|(link, target)| symlink(target, inside(link)))?;
        chroot(root)
    }
}
