//! What `ps` shows of a worker.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

/// Writes over this process's command line, as far as that has room. Nothing depends on it.
pub(crate) fn set(title: &str) -> Option<()> {
    // The fields after the name start at the third, and the 48th and 49th bound the arguments.
    let stat = fs::read_to_string("/proc/self/stat").ok()?;
    let mut bounds =
        stat.rsplit_once(") ")?.1.split(' ').skip(45).map_while(|field| field.parse::<u64>().ok());
    let (start, end) = (bounds.next()?, bounds.next()?);
    let mut line = format!("tactus\0worker\0{title}").into_bytes();
    line.resize(end.checked_sub(start + 1)? as usize, 0);
    File::options().write(true).open("/proc/self/mem").ok()?.write_all_at(&line, start).ok()
}
