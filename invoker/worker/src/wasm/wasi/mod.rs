//! A small WASI preview 1 host: streams, arguments, variables, clocks, random bytes, sleeping, and
//! three folders. Any other call links, and returns `ENOSYS`.
//!
//! A command gets a new one for each event, so making one costs a few allocations and no system call.

mod abi;
mod descriptors;
mod paths;
mod process;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, MutexGuard};

use anyhow::Result;
use cap_std::{ambient_authority, fs::Dir};
use wasmer::{Function, FunctionEnv, FunctionEnvMut, FunctionType, Store, Type, Value};

pub(super) use self::abi::{Fault, Halt, Memory};
use self::descriptors::{Descriptor, Folder};
use super::guest::{Role, State, with_memory};
use crate::command::{self, Assignments};
use crate::event::{Current, Event};
use crate::log::Log;
use crate::segment::Setting;

/// The uploaded files are the root. These hide none of them that a user is likely to have.
const TMP: &str = "/.tactus/tmp";
const STATE: &str = "/.tactus/state";
const SET: &str = "/.tactus/set";

/// What all instances of a stage share.
pub(super) struct World {
    pub event: Current,
    stage: String,
    env: BTreeMap<String, String>,
    folders: [Folder; 3],
}

impl World {
    pub fn new(Setting { orders, stage, event, .. }: &Setting) -> Result<Self> {
        let paths =
            [orders.layout.working_folder(), orders.scratch.join("tmp"), orders.state.clone()];
        let secrets =
            orders.env.clone().into_iter().filter(|(name, _)| stage.quota.secrets.contains(name));
        Self::over(paths, &stage.name, secrets.chain(stage.env.clone()), *event)
    }

    pub fn over(
        [files, tmp, state]: [PathBuf; 3],
        stage: &str,
        own: impl Iterator<Item = (String, String)>,
        event: Current,
    ) -> Result<Self> {
        let open = |name, path, writable| {
            let dir = Arc::new(Dir::open_ambient_dir(path, ambient_authority())?);
            anyhow::Ok(Folder { dir, writable, preopened: Some(name) })
        };
        let folders = [open("/", files, false)?, open(TMP, tmp, true)?, open(STATE, state, true)?];
        let env = [("PWD", "/"), ("TMPDIR", TMP), ("TACTUS_STATE", STATE), ("TACTUS_SET", SET)];
        let env = env.into_iter().map(|(key, value)| (key.into(), value.into())).chain(own);
        Ok(Self { event, stage: stage.into(), env: env.collect(), folders })
    }
}

/// One instance's view of the world.
pub(super) struct Wasi {
    pub log: Log,
    world: Arc<World>,
    role: Role,
    descriptors: Vec<Option<Descriptor>>,
    assignments: Assignments,
}

impl Wasi {
    pub fn new(world: Arc<World>, role: Role) -> Self {
        let streams = match role {
            Role::Command => [Descriptor::Body { read: 0 }, Descriptor::Output, Descriptor::Log],
            Role::Handler => [Descriptor::Nothing, Descriptor::Log, Descriptor::Log],
        };
        let folders = world.folders.iter().cloned().map(Descriptor::Folder);
        let descriptors = streams.into_iter().chain(folders).map(Some).collect();
        let (log, assignments) = (Log::new(&world.stage), Assignments::default());
        Self { log, world, role, descriptors, assignments }
    }

    pub fn event(&self) -> MutexGuard<'static, Event> {
        self.world.event.lock()
    }

    /// Ends a command.
    pub fn finish(&mut self) {
        self.log.flush();
        self.assignments.apply(&mut self.world.event.lock());
    }

    /// Each variable as `NAME=value`.
    fn variables(&self) -> Vec<String> {
        let env = match self.role {
            Role::Command => &command::environment(&self.event(), &self.world.env),
            Role::Handler => &self.world.env,
        };
        env.iter().map(|(name, value)| format!("{name}={value}")).collect()
    }
}

/// The function that a module imports as `wasi_snapshot_preview1.NAME`.
pub(super) fn import(
    name: &str,
    signature: &FunctionType,
    store: &mut Store,
    env: &FunctionEnv<State>,
) -> Option<Function> {
    /// Each call is the method of the same name, whose error becomes an errno or ends the instance.
    macro_rules! calls {
        ($($call:ident($($argument:ident),*);)*) => {
            match name {
                $(stringify!($call) => {
                    let call = |env: FunctionEnvMut<State>, $($argument),*| {
                        abi::errno(with_memory(env, |wasi, m| wasi.$call(m, $($argument),*)))
                    };
                    return Some(Function::new_typed_with_env(store, env, call));
                })*
                _ => {}
            }
        };
    }
    calls! {
        args_get(pointers, text);
        args_sizes_get(count, size);
        clock_res_get(clock, out);
        clock_time_get(clock, precision, out);
        environ_get(pointers, text);
        environ_sizes_get(count, size);
        fd_close(fd);
        fd_datasync(fd);
        fd_fdstat_get(fd, out);
        fd_filestat_get(fd, out);
        fd_filestat_set_size(fd, size);
        fd_pread(fd, vectors, count, offset, out);
        fd_prestat_dir_name(fd, out, room);
        fd_prestat_get(fd, out);
        fd_pwrite(fd, vectors, count, offset, out);
        fd_read(fd, vectors, count, out);
        fd_readdir(fd, to, room, cookie, out);
        fd_seek(fd, offset, whence, out);
        fd_sync(fd);
        fd_tell(fd, out);
        fd_write(fd, vectors, count, out);
        path_create_directory(fd, path, len);
        path_filestat_get(fd, lookup, path, len, out);
        path_open(fd, lookup, path, len, how, rights, inherited, flags, out);
        path_remove_directory(fd, path, len);
        path_rename(fd, path, len, to_fd, to_path, to_len);
        path_unlink_file(fd, path, len);
        poll_oneoff(subscriptions, events, count, out);
        random_get(to, len);
        sched_yield();
    }
    if name == "proc_exit" {
        return Some(Function::new_typed(store, |status: u32| Err::<(), _>(Halt::Exit(status))));
    }
    let unsupported = |_: &[Value]| Ok(vec![Value::I32(abi::NOSYS.into())]);
    (signature.results() == [Type::I32]).then(|| Function::new(store, signature, unsupported))
}
