//! The servers that workflows name with `via`. Each is connected to when the first needs it.

use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Result};
use sha2::{Digest, Sha256};
use tactus_model::{NodeFile, Plan, Via};
use tactus_relay::{Backend, Identity};
use tactus_via::Carrier;

use crate::home::Home;
use crate::roster::read_key;

#[derive(Default)]
pub(crate) struct Backends(Mutex<Vec<(Via, Arc<dyn Carrier>)>>);

impl Backends {
    /// The one that `plan` names, if any.
    pub fn of(
        &self,
        plan: &Plan,
        identity: &Identity,
        file: &NodeFile,
        home: &Home,
    ) -> Result<Option<Backend>> {
        let Some(name) = &plan.via else { return Ok(None) };
        let settings = file.backends.get(name).with_context(|| {
            format!("`via` names `{name}`, but the node file has no [backend.{name}]")
        })?;
        let node = file.name.as_deref().unwrap_or_default();
        let mut open = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let known = open.iter().find(|(theirs, _)| theirs == settings).map(|(_, one)| one.clone());
        let carrier = known.unwrap_or_else(|| {
            let carrier = tactus_via::open(settings, node);
            open.push((settings.clone(), carrier.clone()));
            carrier
        });
        Ok(Some(Backend::new(carrier, &realm(file, home)?, identity)))
    }
}

/// What all the nodes that work together have, and no others.
pub(crate) fn realm(file: &NodeFile, home: &Home) -> Result<String> {
    let shared = match &file.cluster {
        Some(cluster) => read_key(&cluster.key_file)?,
        None => home.token()?.into(),
    };
    Ok(hex::encode(&Sha256::new_with_prefix("topics").chain_update(shared).finalize()[..4]))
}
