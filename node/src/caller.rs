//! Who hears of a run's result.

use bytes::Bytes;
use tactus_engine::Outcome;
use tactus_model::{Plan, RunId};
use tactus_mom::backend::{Receipt, Stored};
use tactus_mom::{Event, lend};
use tactus_trigger::Until;
use tokio::sync::oneshot;

use crate::traces::Span;

pub(crate) struct Caller {
    pub run: RunId,
    pub way: Way,
    /// So many bytes of the attributes were the input's.
    pub given: usize,
    pub span: Option<Box<Span>>,
}

pub(crate) enum Way {
    /// A request or a trigger waits.
    Reply(oneshot::Sender<Outcome>, Until),
    /// The backend does.
    Stored(Box<dyn Receipt>),
}

impl Caller {
    /// Whether it is to hear only once the sinks have the output.
    pub fn waits_for_sinks(&self) -> bool {
        !matches!(self.way, Way::Reply(_, Until::Ended))
    }

    pub fn answer(self, result: Outcome, plan: &Plan, version: u64) {
        match self.way {
            // The request may have gone.
            Way::Reply(reply, _) => drop(reply.send(result)),
            Way::Stored(receipt) => {
                let store = |Event { attributes, body, .. }| Stored {
                    attributes: Bytes::copy_from_slice(
                        attributes.get(self.given..).unwrap_or_default(),
                    ),
                    body: lend(body),
                };
                let result = result.map(|output| output.map(store));
                receipt.finish(Some(version), result.map_err(|why| why.problem(plan, self.run)));
            }
        }
    }
}
