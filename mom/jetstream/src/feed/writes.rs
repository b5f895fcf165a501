//! Writing what becomes of the runs that are out. Each write is tried until it succeeds.

use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use futures_util::future::OptionFuture;
use tactus_model::attributes;
use tactus_mom::backend::{Outcome, rules};
use tokio::sync::oneshot;

use super::Feed;
use crate::client::Reply;
use crate::store::{Row, persist};

/// How a write ended.
pub(super) enum Written {
    Claim { is_ours: bool },
    Result { position: u64, is_recorded: bool },
    Return(u64),
    Revival,
}

/// Closes when a write has ended.
pub(super) type Turn = oneshot::Receiver<()>;

impl Feed {
    pub(super) fn claim(&mut self, position: u64, reply: Reply<()>) {
        let Some(out) = self.out.get_mut(&position) else { return };
        let (store, row, (done, turn)) = (self.store.clone(), out.row.clone(), oneshot::channel());
        let (mark, before) = out.claim.take().unzip();
        let mark = mark.unwrap_or_else(rand::random);
        out.claim = Some((mark, turn));
        self.writes.spawn(async move {
            OptionFuture::from(before).await;
            let is_ours = persist(|| store.claim(&row, mark)).await;
            drop((done, reply.send(is_ours.then_some(()).ok_or_else(rules::interrupted))));
            Written::Claim { is_ours }
        });
    }

    pub(super) fn finish(&mut self, position: u64, version: Option<u64>, outcome: Outcome) {
        let Some(out) = self.out.get_mut(&position) else { return };
        let (store, row, (done, turn)) = (self.store.clone(), out.row.clone(), oneshot::channel());
        let claim = out.claim.take().map(|(_, turn)| turn);
        // Or a crash could leave a key's earlier run to be run again after its later one.
        let before = key(&row).and_then(|key| self.lines.insert(key, (position, turn)));
        self.writes.spawn(async move {
            OptionFuture::from(claim).await;
            OptionFuture::from(before.map(|(_, turn)| turn)).await;
            let is_recorded = persist(|| store.finish(&row, version, &outcome)).await;
            drop(done);
            Written::Result { position, is_recorded }
        });
    }

    pub(super) fn give_back(&mut self, position: u64) {
        let Some(out) = self.out.get_mut(&position) else { return };
        let (store, row, claim) = (self.store.clone(), out.row.clone(), out.claim.take());
        let has_begun = out.begun.load(Relaxed);
        self.returning += 1;
        self.rewind(position);
        self.writes.spawn(async move {
            if let Some((mark, turn)) = claim {
                let _ = turn.await;
                if !has_begun {
                    persist(|| store.unclaim(&row, mark)).await;
                }
            }
            Written::Return(position)
        });
    }

    pub(super) fn written(&mut self, written: Written) {
        match written {
            Written::Claim { is_ours: true } | Written::Revival => {}
            Written::Claim { is_ours: false } => self.recall(),
            Written::Result { position, is_recorded } => {
                if let Some(key) = self.out.remove(&position).and_then(|out| key(&out.row))
                    && self.lines.get(&key).is_some_and(|&(last, _)| last == position)
                {
                    self.lines.remove(&key);
                }
                if !is_recorded {
                    self.rewind(position);
                }
            }
            Written::Return(position) => {
                self.out.remove(&position);
                self.returning -= 1;
                self.stir();
            }
        }
    }
}

fn key(row: &Row) -> Option<Bytes> {
    attributes::get(&row.event.attributes, attributes::KEY.as_bytes()).map(Bytes::copy_from_slice)
}
