//! Running the host's network tools.

use std::env;
use std::process::Command;

use anyhow::{Context, Result, ensure};

/// Runs a command whose words hold no spaces, and returns what it printed.
pub fn run(line: &str) -> Result<String> {
    let mut words = line.split(' ');
    let program = words.next().unwrap_or_default();
    // They are in sbin, which is not on every user's PATH.
    let path = format!("{}:/usr/sbin:/sbin", env::var("PATH").unwrap_or("/usr/bin".into()));
    let done = (Command::new(program).args(words).env("PATH", path).output())
        .with_context(|| format!("cannot run `{program}`"))?;
    ensure!(
        done.status.success(),
        "`{line}` failed: {}",
        String::from_utf8_lossy(&done.stderr).trim()
    );
    Ok(String::from_utf8_lossy(&done.stdout).into())
}
