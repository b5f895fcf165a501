//! `secret`.

use std::fs::File;
use std::io::{self, BufRead, IsTerminal, Read};

use anyhow::{Context, Result};
use rustix::termios::{LocalModes, OptionalActions, tcgetattr, tcsetattr};
use serde_json::json;
use tactus_controller::wire::{MAX_SECRET_SIZE, Secret};
use tactus_model::without_bom;

use crate::args::Secrets;
use crate::client::Client;
use crate::output::table;

pub fn run(command: Secrets) -> Result<()> {
    let client = Client::find()?;
    match command {
        Secrets::Set { name, value, file, format } => {
            let value = match (value, file) {
                (Some(value), _) => value.into_bytes(),
                (None, Some(path)) => File::open(&path)
                    .and_then(read)
                    .with_context(|| format!("cannot read {}", path.display()))?,
                (None, None) if io::stdin().is_terminal() => ask(&name)?,
                (None, None) => read(io::stdin())?,
            };
            Ok(format.print(&client.set_secret(&name, &value)?, |Secret { name, workflows }| {
                match &workflows[..] {
                    [] => format!("set {name}"),
                    users => format!("set {name}, which {} now use", users.join(", ")),
                }
            })?)
        }
        Secrets::List { format } => Ok(format.print(&client.secrets()?, |secrets| {
            let rows =
                secrets.iter().map(|secret| [secret.name.clone(), secret.workflows.join(", ")]);
            table([["NAME", "USED BY"].map(String::from)].into_iter().chain(rows))
        })?),
        Secrets::Remove { name, format } => {
            client.remove_secret(&name)?;
            Ok(format.print(&json!({ "removed": name }), |_| format!("removed {name}"))?)
        }
    }
}

/// Without what an editor or `echo` puts around it. Of one that is too long, enough to show that.
fn read(from: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    from.take(2 * MAX_SECRET_SIZE as u64).read_to_end(&mut bytes)?;
    let text = without_bom(&bytes);
    Ok(text.strip_suffix(b"\r\n").or(text.strip_suffix(b"\n")).unwrap_or(text).into())
}

/// One line from the terminal, which does not show it.
fn ask(name: &str) -> io::Result<Vec<u8>> {
    let (shown, mut line) = (tcgetattr(io::stdin())?, Vec::new());
    let mut hidden = shown.clone();
    hidden.local_modes = (hidden.local_modes - LocalModes::ECHO) | LocalModes::ECHONL;
    tcsetattr(io::stdin(), OptionalActions::Flush, &hidden)?;
    eprint!("value of {name}: ");
    let typed = io::stdin().lock().read_until(b'\n', &mut line);
    tcsetattr(io::stdin(), OptionalActions::Now, &shown)?;
    typed.and_then(|_| read(&line[..]))
}
