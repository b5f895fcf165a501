//! Installing a stage's `requirements`. That runs the packages' own code, so a confined process does it.

use std::fs::{self, File};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use tactus_protocol::Install;

/// How many of pip's last lines an error shows.
const LAST_WORDS: usize = 12;

pub(crate) fn install(order: &Install) -> Result<()> {
    try_install(order)
        .with_context(|| format!("stage `{}`: cannot install its `requirements`", order.stage))
}

fn try_install(Install { search, arguments, folder, .. }: &Install) -> Result<()> {
    let python = || {
        let mut command = Command::new("python3");
        command.env("PATH", search);
        command
    };
    let kind =
        run(python().args(["-c", "import sysconfig; print(sysconfig.get_config_var('SOABI'))"]))?;
    let stamp = folder.join(".python");
    if fs::read(&stamp).is_ok_and(|stamped| stamped == kind) {
        return Ok(());
    }
    if folder.exists() {
        fs::remove_dir_all(folder)?;
    }
    fs::create_dir(folder)?;
    let pip = [
        "-m",
        "pip",
        "install",
        "--quiet",
        "--no-input",
        "--no-cache-dir",
        "--disable-pip-version-check",
    ];
    run(python().args(pip).arg("--target").arg(folder).args(arguments))?;
    // Or a power cut could leave the stamp on half an installation.
    rustix::fs::syncfs(File::open(folder)?)?;
    Ok(fs::write(stamp, kind)?)
}

fn run(command: &mut Command) -> Result<Vec<u8>> {
    let output = command.output().context("cannot run `python3`")?;
    let said = String::from_utf8_lossy(&output.stderr);
    let lines: Vec<_> = said.trim().lines().collect();
    ensure!(
        output.status.success(),
        "{}",
        lines[lines.len().saturating_sub(LAST_WORDS)..].join("\n  ")
    );
    Ok(output.stdout)
}
