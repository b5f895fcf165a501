//! Telling a function's author that an error in its log is the sandbox's doing.

use std::path::Path;

use tactus_sandbox::Sandbox;

/// How the common runtimes word it.
const REFUSED: [&str; 4] = ["ermission denied", "EACCES", "ead-only file system", "EROFS"];
const ABSENT: [&str; 5] = ["o such file", "ENOENT", "not found", "nonexistent", "ot permitted"];

/// Whether `line` reports an error that the sandbox can cause.
pub(crate) fn is_suspect(line: &str) -> bool {
    REFUSED.iter().chain(&ABSENT).any(|words| line.contains(words))
}

/// If that line names a path that is on the host but closed to the function, how to open it.
pub(crate) fn explain(line: &str, sandbox: &Sandbox, workflow: &str) -> Option<String> {
    // A shell starts with its own path.
    let line = line.split_once(": line ").map_or(line, |(_, rest)| rest);
    let quoted = line.split(['\'', '"']).skip(1).step_by(2);
    let words = quoted.chain(line.rsplit([' ', '\'', '"', ':', ',']));
    words.filter(|word| word.starts_with('/')).take(8).find_map(|word| {
        let path = Path::new(word);
        let is_writable = sandbox.writable().any(|folder| path.starts_with(folder));
        let (what, key) = match sandbox.shows(path) {
            true if !is_writable && REFUSED.iter().any(|words| line.contains(words)) => ("read-only", "write"),
            false if path.starts_with("/dev") && path.exists() => ("outside the sandbox", "devices"),
            false if path.exists() => ("outside the sandbox", "read"),
            false if path.parent().is_some_and(|folder| folder != "/" && folder.exists()) && !sandbox.is_scratch(path) => ("outside the sandbox", "write"),
            _ => return None,
        };
        Some(format!(
            "{word} is {what}; a function may write to $TMPDIR and $TACTUS_STATE, and the node file can grant more with `{key}` under [grant.{workflow}]"
        ))
    })
}
