//! The bodies to send: text, files or filler.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tactus_controller::wire::Workflow;
use tactus_model::show_size;

use super::Bench;

/// The generator keeps its bodies in memory.
const LARGEST: usize = 1 << 30;

/// Refuses a body that one of the `workflows` would, without making or reading all of it.
pub fn all(args: &Bench, workflows: &[Workflow]) -> Result<Vec<Vec<u8>>> {
    let tightest = workflows.iter().filter(|it| it.max_body < LARGEST).min_by_key(|it| it.max_body);
    let limit = tightest.map_or(LARGEST, |workflow| workflow.max_body);
    let check = |size: u64| {
        let whose =
            tightest.map_or("that can be sent".into(), |it| format!("that `{}` takes", it.name));
        ensure!(size <= limit as u64, "the body is larger than the {} {whose}", show_size(limit));
        Ok(())
    };
    let read = |path: &Path| {
        let (file, mut body) = (File::open(path)?, Vec::new());
        check(file.metadata()?.len())?;
        // A pipe or a device has no length, and may have no end.
        file.take(limit as u64 + 1).read_to_end(&mut body)?;
        check(body.len() as u64).map(|()| body)
    };
    if let Some(text) = &args.data {
        check(text.len() as u64)?;
        return Ok(vec![text.as_encoded_bytes().into()]);
    }
    if args.file.is_empty() {
        let size = args.size.unwrap_or_default().as_u64();
        check(size)?;
        return Ok(vec![vec![b'x'; size as usize]]);
    }
    let mut total = 0;
    let take = |path: &PathBuf| {
        let body = read(path).with_context(|| format!("cannot send {}", path.display()))?;
        total += body.len();
        ensure!(total <= LARGEST, "the files are larger than {} together", show_size(LARGEST));
        Ok(body)
    };
    args.file.iter().map(take).collect()
}
