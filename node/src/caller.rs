//! Who hears of a run's result.

use bytes::Bytes;
use tactus_engine::Outcome;
use tactus_model::{Plan, RunId};
use tactus_mom::backend::{Receipt, Stored};
use tactus_mom::{Event, lend};
use tokio::sync::oneshot;

pub(crate) struct Caller {
    pub run: RunId,
    pub way: Way,
}

pub(crate) enum Way {
    /// A request waits.
    Reply(oneshot::Sender<Outcome>),
    /// The backend does. So many bytes of the attributes were the input's.
    Stored(Box<dyn Receipt>, usize),
}

impl Caller {
    pub fn answer(self, result: Outcome, plan: &Plan, version: u64) {
        match self.way {
            // The request may have gone.
            Way::Reply(reply) => drop(reply.send(result)),
            Way::Stored(receipt, given) => {
                let store = |Event { attributes, body, .. }| Stored {
                    attributes: Bytes::copy_from_slice(attributes.get(given..).unwrap_or_default()),
                    body: lend(body),
                };
                let result = result.map(|output| output.map(store));
                receipt.finish(Some(version), result.map_err(|why| why.problem(plan, self.run)));
            }
        }
    }
}
