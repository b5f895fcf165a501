//! Telling at deploy that a file cannot run here. The loader's own word for it is "No such file".

use std::fs::File;
use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use object::{Architecture, Object, ReadCache};

/// Fails unless `path` is an ELF file for this machine.
pub(crate) fn check(path: &Path) -> Result<()> {
    let (theirs, ours) = (architecture(path)?, architecture("/proc/self/exe".as_ref())?);
    let name = format!("{theirs:?}").to_lowercase();
    ensure!(theirs == ours, "it is built for {name}, but this node is {}", std::env::consts::ARCH);
    Ok(())
}

fn architecture(path: &Path) -> Result<Architecture> {
    let file = ReadCache::new(File::open(path)?);
    let parsed = object::File::parse(&file);
    Ok(parsed.map_err(|why| anyhow!("it is not a Linux (ELF) binary: {why}"))?.architecture())
}
