//! Building the functions that tests deploy.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use super::run;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    Dlf,
    Wasm,
    Wasi,
    Spawn,
}

impl Kind {
    pub const ALL: [Self; 4] = [Self::Dlf, Self::Wasm, Self::Wasi, Self::Spawn];

    /// The line of a stage that runs `file` as this kind.
    pub fn key(self, file: impl AsRef<Path>) -> String {
        let file = file.as_ref();
        match self {
            Self::Dlf => format!("dlf = {file:?}"),
            Self::Wasm | Self::Wasi => format!("wasm = {file:?}"),
            Self::Spawn => format!("spawn = [{file:?}]"),
        }
    }
}

pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Builds C as the manual says to.
pub fn compile(kind: Kind, source: &Path, output: &Path, flags: &[&str]) {
    let (compiler, kind_flags): (_, &[&str]) = match kind {
        Kind::Dlf => ("cc", &["-shared", "-fPIC"]),
        Kind::Wasm => ("clang", &["--target=wasm32-wasi", "-mexec-model=reactor"]),
        Kind::Wasi => ("clang", &["--target=wasm32-wasi", "-DCOMMAND"]),
        Kind::Spawn => ("cc", &["-DCOMMAND"]),
    };
    let mut command = Command::new(compiler);
    command.args(["-O1", "-Wall", "-Wextra", "-Werror"]).args(kind_flags);
    command.arg("-I").arg(repository("functions/include"));
    run(command.arg(source).arg("-o").arg(output).args(flags)).ok();
}

/// The line of a stage that runs `tests/functions/probe.c`.
pub fn probe(kind: Kind) -> String {
    static BUILT: [OnceLock<String>; 4] = [const { OnceLock::new() }; 4];
    let build = || {
        let output = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("probe-{kind:?}"));
        compile(kind, &repository("tests/functions/probe.c"), &output, &[]);
        kind.key(output)
    };
    BUILT[kind as usize].get_or_init(build).clone()
}

/// The lines of a stage that runs the probe's `action`, such as `/hold?go`, whatever the request.
pub fn doing(kind: Kind, action: &str) -> String {
    let (path, query) = action.split_once('?').unwrap_or((action, ""));
    format!("{}\nenv = {{ DO = '{path}', ARG = '{query}' }}\n", probe(kind))
}

/// The line of a stage that runs a shell script.
pub fn shell(script: &str) -> String {
    format!("spawn = ['sh', '-c', {script:?}]\n")
}
