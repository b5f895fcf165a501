//! Finding a stage's program at deploy, and making sure that the kernel will run it.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use anyhow::{Context, Result, anyhow, ensure};
use rustix::fs::{Access, access};
use tactus_sandbox::interpreter_of;

use crate::elf;
use crate::segment::Setting;

/// How to start a stage's program.
pub(crate) struct Program {
    path: PathBuf,
    arguments: Vec<String>,
    pub env: BTreeMap<String, String>,
    /// A library in this process may change the current one.
    folder: PathBuf,
}

pub(crate) fn is_running(child: &mut Child) -> bool {
    child.try_wait().is_ok_and(|exit| exit.is_none())
}

impl Program {
    /// The first of `words`, with the others as its arguments.
    pub fn new(words: &[String], &Setting { orders, stage, id, .. }: &Setting) -> Result<Self> {
        let (mut env, folder) = (orders.env.clone(), orders.layout.working_folder());
        env.extend(stage.env.clone());
        if let Some(packages) = orders.packages.get(&id) {
            let own = env.get("PYTHONPATH").map(|own| format!("{own}:")).unwrap_or_default();
            env.insert("PYTHONPATH".into(), format!("{own}{}", packages.display()));
        }
        let path = find(&words[0], &folder, &env["PATH"])
            .with_context(|| format!("cannot run `{}`", words[0]))?;
        Ok(Self { path, arguments: words[1..].into(), env, folder })
    }

    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.path);
        command.args(&self.arguments).current_dir(&self.folder).env_clear().envs(&self.env);
        command
    }
}

/// The file that `word` names: an uploaded program, or else one on `search`, which is `$PATH`.
fn find(word: &str, folder: &Path, search: &str) -> Result<PathBuf> {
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
