//! Compiling a module once, and loading the machine code in each worker.

use std::fs;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use tactus_protocol::Compile;
use tempfile::NamedTempFile;
use wasmer::sys::{Cranelift, EngineBuilder, Features, NativeEngineExt};
use wasmer::{Engine, Module};

use super::memories::Memories;

/// Leaves machine code at `job.code`, unless code that this engine can load is there already.
pub(crate) fn compile(job: &Compile) -> Result<()> {
    if load(&job.code).is_ok() {
        return Ok(());
    }
    let compile = || {
        let features = Features { exceptions: true, relaxed_simd: true, ..Features::new() };
        let engine: Engine =
            EngineBuilder::new(Cranelift::default()).set_features(Some(features)).into();
        let module = Module::new(&engine, fs::read(&job.module)?)
            .map_err(|why| anyhow!("this is not a WASM module that Tactus can run: {why}"))?;
        let folder = job.code.parent().context("no folder for the code")?;
        // All or nothing, even across a power cut: half a file must never be taken for code.
        let mut file = NamedTempFile::new_in(folder)?;
        file.write_all(&module.serialize()?)?;
        file.as_file().sync_all()?;
        file.persist(&job.code)?;
        anyhow::Ok(())
    };
    compile().with_context(|| format!("stage `{}`", job.stage))
}

#[expect(unsafe_code, reason = "Wasmer cannot tell machine code that it made from any other")]
pub(super) fn load(code: &Path) -> Result<(Engine, Module)> {
    let mut engine = Engine::headless();
    engine.set_tunables(Memories);
    // SAFETY: `compile` wrote this file whole, in the node's own folder. Wasmer refuses one from
    // another version of itself, or for another processor.
    let module = unsafe { Module::deserialize_from_file(&engine, code) };
    Ok((engine, module.context("cannot load the compiled module")?))
}
