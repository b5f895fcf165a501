//! Rules about system calls, as the program that the kernel runs on each.

#![expect(unsafe_code, reason = "seccomp has no safe wrapper that can make a listener")]

use std::io;
use std::os::fd::{FromRawFd, OwnedFd};

use libc::{
    BPF_ABS, BPF_ALU, BPF_AND, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W, c_long,
    sock_filter,
};

use crate::checked;

/// As `linux/audit.h` has them. All three are little-endian, and have no `socketcall`.
const ARCHITECTURE: Option<u32> = match std::env::consts::ARCH.as_bytes() {
    b"x86_64" => Some(0xc000_003e),
    b"aarch64" => Some(0xc000_00b7),
    b"riscv64" => Some(0xc000_00f3),
    _ => None,
};

/// The first call that is newer than these rules, which therefore cannot vouch for it. A program
/// falls back from it as it would on Linux 6.5. The numbers of x32 are above it too.
const FIRST_UNKNOWN: u32 = 452;

/// Where `struct seccomp_data` has the call's number, the architecture and the arguments.
const NUMBER: u32 = 0;
const ARCH: u32 = 4;
const ARGUMENTS: u32 = 16;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Action {
    Allow,
    Fail(i32),
    /// Wait for the warden's answer.
    Ask,
}

/// It holds if the low half of an argument, under a mask, has a value.
#[derive(Debug, Clone, Copy)]
pub(super) struct Test {
    pub argument: u32,
    pub mask: u32,
    pub value: u32,
}

/// The first rule for a call whose tests all hold decides. With none, the call is allowed.
pub(super) struct Rule {
    pub call: c_long,
    pub tests: Vec<Test>,
    pub action: Action,
}

/// Installs them for this thread and all that it starts, and returns the listener.
pub(super) fn install(rules: &[Rule]) -> io::Result<OwnedFd> {
    let mut code = assemble(rules, ARCHITECTURE.ok_or(io::ErrorKind::Unsupported)?);
    let program = libc::sock_fprog { len: code.len() as u16, filter: code.as_mut_ptr() };
    // Without the second flag, older kernels slow down every store against Spectre v4.
    let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
    // SAFETY: the program points at `code` and has its length. The result is a new descriptor.
    unsafe {
        let listener = checked(libc::syscall(
            libc::SYS_seccomp,
            libc::SECCOMP_SET_MODE_FILTER,
            flags,
            &program,
        ))?;
        Ok(OwnedFd::from_raw_fd(listener as i32))
    }
}

/// A call with no rule is decided by its number alone, so the kernel caches that and never runs this.
fn assemble(rules: &[Rule], architecture: u32) -> Vec<sock_filter> {
    let unknown = answer(Action::Fail(libc::ENOSYS));
    let mut code = vec![load(ARCH), jump(BPF_JEQ, architecture, 1, 0), unknown];
    code.extend([load(NUMBER), jump(BPF_JGE, FIRST_UNKNOWN, 0, 1), unknown]);
    let mut calls: Vec<_> = rules.iter().map(|rule| rule.call).collect();
    calls.sort_unstable();
    calls.dedup();
    for call in calls {
        let mut block = Vec::new();
        for Rule { tests, action, .. } in rules.iter().filter(|rule| rule.call == call) {
            for (index, &Test { argument, mask, value }) in tests.iter().enumerate() {
                let rest = 3 * (tests.len() - index - 1) + 1;
                block.extend([
                    load(ARGUMENTS + 8 * argument),
                    step(BPF_ALU | BPF_AND | BPF_K, mask),
                    jump(BPF_JEQ, value, 0, rest),
                ]);
            }
            block.push(answer(*action));
        }
        block.push(answer(Action::Allow));
        code.push(jump(BPF_JEQ, call as u32, 0, block.len()));
        code.extend(block);
    }
    code.push(answer(Action::Allow));
    code
}

fn step(code: u32, k: u32) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: 0, k }
}

fn load(offset: u32) -> sock_filter {
    step(BPF_LD | BPF_W | BPF_ABS, offset)
}

/// Skips so many steps if the comparison holds, and so many if not.
fn jump(comparison: u32, value: u32, jt: u8, otherwise: usize) -> sock_filter {
    let jf = otherwise.try_into().expect("no call has that many rules");
    sock_filter { jt, jf, ..step(BPF_JMP | comparison | BPF_K, value) }
}

fn answer(action: Action) -> sock_filter {
    let verdict = match action {
        Action::Allow => libc::SECCOMP_RET_ALLOW,
        Action::Fail(errno) => libc::SECCOMP_RET_ERRNO | errno as u32,
        Action::Ask => libc::SECCOMP_RET_USER_NOTIF,
    };
    step(BPF_RET | BPF_K, verdict)
}
