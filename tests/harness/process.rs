//! Looking at the processes of a node.

use std::fs;

use rustix::process::{Pid, Signal, kill_process};

/// Each descendant's id and command line.
pub fn descendants(pid: u32) -> Vec<(u32, String)> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let children: String =
        threads.filter_map(|task| fs::read_to_string(task.path().join("children")).ok()).collect();
    let family = |child: u32| {
        let command = fs::read_to_string(format!("/proc/{child}/cmdline")).unwrap_or_default();
        [vec![(child, command.replace('\0', " "))], descendants(child)].concat()
    };
    children.split_whitespace().flat_map(|child| family(child.parse().unwrap())).collect()
}

/// A zombie counts as alive while a part of the node has yet to reap it, but not once init has.
pub fn is_alive(pid: u32) -> bool {
    fs::read_to_string(format!("/proc/{pid}/status"))
        .is_ok_and(|status| !(status.contains("State:\tZ") && status.contains("PPid:\t1\n")))
}

pub fn kill(pid: u32, signal: Signal) {
    kill_process(Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
}
