//! Interrupt coalescing, by which a NIC holds a packet back in the hope of more.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::tool::run;

/// Each setting of `ethtool -C`, how `ethtool -c` labels it, and its value for no delay.
const SETTINGS: [(&str, &str, &str); 4] = [
    ("adaptive-rx", "Adaptive RX:", "off"),
    ("adaptive-tx", " TX:", "off"),
    ("rx-usecs", "\nrx-usecs:", "0"),
    ("tx-usecs", "\ntx-usecs:", "0"),
];

/// The settings to put back. They last until the host restarts, and so does this.
fn record(interface: &str) -> PathBuf {
    format!("/run/tactus-coalescing-{interface}").into()
}

/// Turns off what the driver lets it, and returns each setting that it changed, with its old value.
pub fn turn_off(interface: &str) -> Result<Vec<String>> {
    let shown = run(&format!("ethtool -c {interface}"))?;
    let mut changed: Vec<String> =
        fs::read_to_string(record(interface)).unwrap_or_default().lines().map(Into::into).collect();
    for (key, label, off) in SETTINGS {
        let value = shown.split_once(label).and_then(|(_, rest)| rest.split_whitespace().next());
        // Drivers refuse some of what they show, so each is tried by itself.
        if let Some(old) = value.filter(|&value| value != off && value != "n/a")
            && run(&format!("ethtool -C {interface} {key} {off}")).is_ok()
        {
            changed.push(format!("{key} {old}"));
            fs::write(record(interface), changed.join("\n"))
                .context("cannot note the old settings")?;
        }
    }
    Ok(changed)
}

/// Puts back what [`turn_off`] changed, and returns that.
pub fn restore(interface: &str) -> Result<Vec<String>> {
    let Ok(noted) = fs::read_to_string(record(interface)) else { return Ok(Vec::new()) };
    for setting in noted.lines().rev() {
        run(&format!("ethtool -C {interface} {setting}"))?;
    }
    fs::remove_file(record(interface))?;
    Ok(noted.lines().map(Into::into).collect())
}
