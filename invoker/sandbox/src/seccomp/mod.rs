//! Which system calls a worker may make.

mod bpf;

use std::io;
use std::os::fd::OwnedFd;

use libc::*;

use self::bpf::{Action, Rule, Test};
use crate::{Access, Sandbox};

/// Calls that reach into other processes, into what the whole host shares, or into the parts of the
/// kernel through which sandboxes are usually left.
const NEVER: &[c_long] = &[
    SYS_ptrace,
    SYS_process_vm_readv,
    SYS_process_vm_writev,
    SYS_kcmp,
    SYS_pidfd_getfd,
    SYS_process_madvise,
    SYS_move_pages,
    SYS_migrate_pages,
    SYS_perf_event_open,
    SYS_bpf,
    SYS_userfaultfd,
    SYS_syslog,
    SYS_keyctl,
    SYS_add_key,
    SYS_request_key,
    SYS_unshare,
    SYS_setns,
    SYS_shmget,
    SYS_shmat,
    SYS_shmctl,
    SYS_semget,
    SYS_semop,
    SYS_semtimedop,
    SYS_semctl,
    SYS_msgget,
    SYS_msgsnd,
    SYS_msgrcv,
    SYS_msgctl,
    SYS_mq_open,
    SYS_mq_unlink,
];
/// Its class decides these.
const SCHEDULING: &[c_long] = &[
    SYS_sched_setscheduler,
    SYS_sched_setparam,
    SYS_sched_setattr,
    SYS_sched_setaffinity,
    SYS_ioprio_set,
];
/// Their arguments are in memory, where no filter can read them. Every user has a fallback.
const OPAQUE: &[c_long] = &[SYS_clone3, SYS_io_uring_setup];
const NAMESPACES: [c_int; 2] = [CLONE_NEWUSER, CLONE_NEWNS];
const NETWORKS: [c_int; 3] = [AF_INET, AF_INET6, AF_CAN];

/// Each has the process that it is aimed at as its first argument.
const SIGNALS: &[c_long] =
    &[SYS_kill, SYS_tkill, SYS_tgkill, SYS_rt_sigqueueinfo, SYS_rt_tgsigqueueinfo];
/// `F_SETOWN_EX`, `FIOSETOWN` and `SIOCSPGRP`, which have the kernel send signals.
const SET_OWNER_EX: c_int = 15;
const SET_SOCKET_OWNER: [c_int; 2] = [0x8901, 0x8902];

/// Each with the argument that holds the mode, and for `open` the flags before that.
const CHMODS: &[(c_long, u32)] = &[
    (SYS_fchmod, 1),
    (SYS_fchmodat, 2),
    #[cfg(target_arch = "x86_64")]
    (SYS_chmod, 1),
];
const MAKERS: &[(c_long, u32)] = &[
    (SYS_mknodat, 2),
    #[cfg(target_arch = "x86_64")]
    (SYS_mknod, 1),
    #[cfg(target_arch = "x86_64")]
    (SYS_creat, 1),
];
const OPENS: &[(c_long, u32)] = &[
    (SYS_openat, 3),
    #[cfg(target_arch = "x86_64")]
    (SYS_open, 2),
];
const CHOWNS: &[c_long] = &[
    SYS_fchown,
    SYS_fchownat,
    #[cfg(target_arch = "x86_64")]
    SYS_chown,
    #[cfg(target_arch = "x86_64")]
    SYS_lchown,
];
const XATTRS: &[c_long] = &[
    SYS_setxattr,
    SYS_lsetxattr,
    SYS_fsetxattr,
    SYS_removexattr,
    SYS_lremovexattr,
    SYS_fremovexattr,
];

const DENY: Action = Action::Fail(EPERM);
const ABSENT: Action = Action::Fail(ENOSYS);

/// Returns the listener, on which the warden is asked.
pub(crate) fn install(sandbox: &Sandbox) -> io::Result<OwnedFd> {
    let mut rules = Rules::default();
    rules.processes(sandbox);
    rules.sockets(sandbox);
    rules.files(sandbox);
    bpf::install(&rules.0)
}

/// Installs a filter that changes nothing.
pub(crate) fn try_one() -> io::Result<OwnedFd> {
    rustix::thread::set_no_new_privs(true)?;
    bpf::install(&[])
}

#[derive(Default)]
struct Rules(Vec<Rule>);

impl Rules {
    fn processes(&mut self, Sandbox { walls, .. }: &Sandbox) {
        self.all(NEVER, DENY);
        self.all(OPAQUE, ABSENT);
        self.all(SCHEDULING, DENY);
        NAMESPACES.iter().for_each(|&flag| self.add(SYS_clone, &[has(0, flag)], DENY));
        // Only on itself. In another's process group it could be signalled, or spared, as that one.
        self.only(SYS_setpriority, &[is(0, PRIO_PROCESS as c_int), is(1, 0)]);
        self.only(SYS_prlimit64, &[is(0, 0)]);
        self.only(SYS_setpgid, &[is(1, 0)]);
        self.add(SYS_ioctl, &[is(1, TIOCSTI as c_int)], DENY);
        if !walls.scopes && !walls.users {
            self.all(SIGNALS, Action::Ask);
            self.add(SYS_pidfd_send_signal, &[], ABSENT);
            [F_SETOWN, SET_OWNER_EX]
                .iter()
                .for_each(|&command| self.add(SYS_fcntl, &[is(1, command)], DENY));
            SET_SOCKET_OWNER
                .iter()
                .for_each(|&command| self.add(SYS_ioctl, &[is(1, command)], DENY));
        }
    }

    fn sockets(&mut self, Sandbox { walls, quota, loopback, container, .. }: &Sandbox) {
        // The warden refuses, and can then tell the log why.
        let network = if quota.network || *loopback { Action::Allow } else { Action::Ask };
        NETWORKS.iter().for_each(|&family| self.add(SYS_socket, &[is(0, family)], network));
        if quota.network {
            self.add(SYS_socket, &[is(0, AF_NETLINK), is(2, NETLINK_ROUTE)], Action::Allow);
        }
        // Only if neither a path nor an abstract name can lead to another program's socket.
        if walls.mounts && walls.scopes && container.is_none() {
            self.add(SYS_socket, &[is(0, AF_UNIX)], Action::Allow);
        } else {
            let kind = |kind| [is(0, AF_UNIX), Test { argument: 1, mask: 0xf, value: kind as u32 }];
            self.add(SYS_socketpair, &kind(SOCK_SEQPACKET), Action::Allow);
            // One for datagrams could send them anywhere.
            self.only(SYS_socketpair, &kind(SOCK_STREAM));
        }
        self.add(SYS_socket, &[], Action::Fail(EACCES));
    }

    fn files(&mut self, Sandbox { walls, places, .. }: &Sandbox) {
        // What it makes in a granted folder belongs to that folder's owner, who may be root.
        if places.iter().any(|place| place.granted && place.access == Access::Write) {
            self.add(SYS_openat2, &[], ABSENT);
            for bit in [S_ISUID, S_ISGID].map(|bit| bit as c_int) {
                CHMODS
                    .iter()
                    .chain(MAKERS)
                    .for_each(|&(call, mode)| self.add(call, &[has(mode, bit)], DENY));
                for (&(call, mode), flag) in
                    OPENS.iter().flat_map(|open| [(open, O_CREAT), (open, O_TMPFILE)])
                {
                    self.add(call, &[has(mode - 1, flag), has(mode, bit)], DENY);
                }
            }
        }
        if walls.mounts {
            return;
        }
        // Landlock guards none of these, or only on newer kernels.
        if !walls.scopes {
            self.add(SYS_truncate, &[], DENY);
            self.add(SYS_openat2, &[], ABSENT);
            for (&(call, mode), access) in
                OPENS.iter().flat_map(|open| [(open, O_RDONLY), (open, O_ACCMODE)])
            {
                let mask = (O_ACCMODE | O_TRUNC) as u32;
                self.add(
                    call,
                    &[Test { argument: mode - 1, mask, value: (access | O_TRUNC) as u32 }],
                    DENY,
                );
            }
        }
        self.all(XATTRS, Action::Fail(EOPNOTSUPP));
        if !walls.users {
            self.all(CHOWNS, DENY);
            CHMODS.iter().for_each(|&(call, _)| self.add(call, &[], Action::Ask));
        }
    }

    fn add(&mut self, call: c_long, tests: &[Test], action: Action) {
        self.0.push(Rule { call, tests: tests.into(), action });
    }

    fn all(&mut self, calls: &[c_long], action: Action) {
        calls.iter().for_each(|&call| self.add(call, &[], action));
    }

    fn only(&mut self, call: c_long, tests: &[Test]) {
        self.add(call, tests, Action::Allow);
        self.add(call, &[], DENY);
    }
}

fn is(argument: u32, value: c_int) -> Test {
    Test { argument, mask: u32::MAX, value: value as u32 }
}

fn has(argument: u32, bits: c_int) -> Test {
    Test { argument, mask: bits as u32, value: bits as u32 }
}
