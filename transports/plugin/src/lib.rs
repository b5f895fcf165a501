//! The node's side of channel plugins. A plugin runs in the node's process and is trusted like the node itself.

mod datagrams;
mod end;
mod frames;
mod listener;

use std::env;
use std::io;
use std::path::PathBuf;

pub use crate::datagrams::Datagrams;
pub use crate::end::{End, Plugin};
pub use crate::frames::Frames;

/// The file of the plugin with this name: in `$TACTUS_PLUGINS`, or else in `../lib/tactus` from the program's own folder.
pub fn locate(name: &str) -> io::Result<PathBuf> {
    let folder = match env::var_os("TACTUS_PLUGINS") {
        Some(folder) => folder.into(),
        None => env::current_exe()?
            .ancestors()
            .take(3)
            .last()
            .unwrap_or("/".as_ref())
            .join("lib/tactus"),
    };
    Ok(folder.join(format!("libtactus_{name}.so")))
}
