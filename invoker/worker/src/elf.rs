//! Telling at deploy that a file cannot run here. The loader's own word for it is "No such file".

use std::env::consts::ARCH;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Result, ensure};

/// Fails unless `path` is an ELF file for this machine.
pub(crate) fn check(path: &Path) -> Result<()> {
    let mut header = Vec::new();
    File::open(path)?.take(20).read_to_end(&mut header)?;
    ensure!(header.len() == 20 && header.starts_with(b"\x7fELF"), "it is not a Linux (ELF) binary");
    let (big_endian, machine) = (header[5] == 2, [header[18], header[19]]);
    let machine =
        if big_endian { u16::from_be_bytes(machine) } else { u16::from_le_bytes(machine) };
    let theirs = match machine {
        3 => "x86",
        21 => "powerpc64",
        22 => "s390x",
        40 => "arm",
        62 => "x86_64",
        183 => "aarch64",
        243 => "riscv64",
        258 => "loongarch64",
        _ => "another architecture",
    };
    ensure!(theirs == ARCH, "it is built for {theirs}, but this node is {ARCH}");
    Ok(())
}
