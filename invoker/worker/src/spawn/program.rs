//! Finding a stage's program at deploy, and making sure that the kernel will run it.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use rustix::fs::{Access, access};
use tactus_sandbox::interpreter_of;

use crate::elf;

/// The file that `word` names: an uploaded program, or else one on `search`, which is `$PATH`.
pub(super) fn find(word: &str, folder: &Path, search: &str) -> Result<PathBuf> {
    let beside = folder.join(word);
    let runnable = beside.is_file() && access(&beside, Access::EXEC_OK).is_ok();
    let program = match which::which_in(word, Some(search), folder) {
        _ if runnable => beside,
        Ok(program) => program,
        Err(_) if beside.is_file() => return Err(anyhow!("it is not executable; try `chmod +x`")),
        Err(_) if word.contains(' ') => {
            return Err(anyhow!("there is no such program; make each word a string of its own"));
        }
        Err(_) if word.contains('/') => return Err(anyhow!("there is no such file")),
        Err(_) => return Err(anyhow!("it is neither beside the workflow nor on the node's PATH")),
    };
    // The kernel reads no more than this to decide how to run a file.
    let mut head = Vec::new();
    File::open(&program)?.take(256).read_to_end(&mut head)?;
    match String::from_utf8_lossy(&head).strip_prefix("#!") {
        Some(script) => check_interpreter(script, folder, search)?,
        None if head.starts_with(b"\x7fELF") => elf::check(&program)?,
        None => return Err(anyhow!("it is not a Linux binary, and does not start with `#!`")),
    }
    Ok(program)
}

fn check_interpreter(script: &str, folder: &Path, search: &str) -> Result<()> {
    let line = script.split('\n').next().unwrap_or_default();
    ensure!(!line.ends_with('\r'), "its `#!` line ends in CRLF; save it with LF line endings");
    let interpreter = interpreter_of(line);
    which::which_in(interpreter, Some(search), folder)
        .ok()
        .with_context(|| format!("its interpreter `{interpreter}` is not on this node"))?;
    Ok(())
}
