//! Finding what belongs to a program that is installed outside the system's folders, as under pyenv,
//! nvm or conda, or in a virtual environment.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

/// Beside a program's `bin`: where it keeps its code, and what else an installation of its own has.
const CODE: &[&str] = &["bin", "lib", "lib64", "libexec", "pyvenv.cfg"];
const DATA: &[&str] = &["conf", "etc", "include", "share", "ssl"];

/// More links and interpreters than this on the way to a binary are a loop.
const MAX_HOPS: usize = 16;

/// The program that a script's first line names, given that line without its `#!`.
pub fn interpreter_of(line: &str) -> &str {
    let mut words = line.split_whitespace();
    match words.next() {
        Some(env) if env.ends_with("/env") => {
            words.find(|word| !word.starts_with('-') && !word.contains('=')).unwrap_or(env)
        }
        first => first.unwrap_or_default(),
    }
}

/// The files and folders of `program`, of each link on the way to it, and of its interpreter.
pub(crate) fn installation(
    program: &str,
    folder: &Path,
    search: &str,
    private: &[PathBuf],
) -> Vec<PathBuf> {
    let find = |word: &str| {
        Some(folder.join(word))
            .filter(|own| own.is_file())
            .or_else(|| which::which_in(word, Some(search), folder).ok())
    };
    let next = |path: &PathBuf| match fs::read_link(path) {
        Ok(target) => Some(path.parent()?.join(target)),
        Err(_) => {
            let mut head = Vec::new();
            File::open(path).ok()?.take(256).read_to_end(&mut head).ok()?;
            find(interpreter_of(String::from_utf8_lossy(&head).strip_prefix("#!")?.lines().next()?))
        }
    };
    let hops = std::iter::successors(find(program), next).take(MAX_HOPS);
    hops.flat_map(|path| around(&path, private).into_iter().chain([path]))
        .filter(|path| path.exists())
        .collect()
}

fn around(program: &Path, private: &[PathBuf]) -> Vec<PathBuf> {
    let Some((bin, prefix)) = program.parent().and_then(|bin| Some((bin, bin.parent()?))) else {
        return Vec::new();
    };
    // Such a folder has much that is no part of the program: keys, history, the node's own state.
    let homes = std::env::home_dir().into_iter().flat_map(|home| [home.join(".local"), home]);
    let real = fs::canonicalize(prefix).unwrap_or_default();
    let is_personal = homes
        .chain(private.iter().cloned())
        .any(|inside| inside.starts_with(&real) || inside.starts_with(prefix));
    match bin.file_name().and_then(|name| name.to_str()) {
        // A version manager's: its shims call its own scripts, which choose among its versions.
        Some("shims") if !is_personal => vec![prefix.into()],
        Some("bin") => {
            let data = if is_personal { &[] } else { DATA };
            let mut parts: Vec<_> = CODE.iter().chain(data).map(|name| prefix.join(name)).collect();
            // A virtual environment whose Python is a copy still needs the one that made it.
            let settings = fs::read_to_string(prefix.join("pyvenv.cfg")).unwrap_or_default();
            let base =
                settings.lines().find_map(|line| Path::new(line.strip_prefix("home = ")?).parent());
            parts.extend(base.iter().flat_map(|base| CODE.iter().map(|name| base.join(name))));
            parts
        }
        _ => Vec::new(),
    }
}
