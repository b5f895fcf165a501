//! An event that is too large for a message goes in pieces to a stream beside its topic's. Then its
//! *head*, which lists where they are, goes to the topic. Head and pieces share a random label.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use bytes::{Bytes, BytesMut};
use futures_util::stream::{StreamExt, iter};
use tactus_nats::Nats;

use super::stream::Stream;
use crate::server::Result;

/// No more pieces than this are on their way, so other requests and pings still get through.
const WINDOW: usize = 4;
/// A publisher that has added no piece for this long has died or given up.
const ABANDONED: Duration = Duration::from_secs(60);

/// How much a message holds.
pub fn size(nats: &Nats) -> usize {
    // The rest is room for the headers that the server adds.
    (nats.client.max_payload() / 2).clamp(1, 256 << 10)
}

/// Stores the pieces, and returns the label and the head.
pub async fn put(pieces: &Stream, event: &Bytes) -> Result<(String, Bytes)> {
    pieces.make().await?;
    let (label, size) = (format!("{:032x}", rand::random::<u128>()), size(&pieces.nats));
    let mut head = Vec::new();
    for window in event.chunks(WINDOW * size) {
        let messages = window.chunks(size).map(|piece| (label.clone(), event.slice_ref(piece)));
        head.extend(pieces.append(messages).await?.into_iter().flat_map(u64::to_le_bytes));
    }
    Ok((label, head.into()))
}

/// The event, or nothing if its pieces have been deleted.
pub async fn get(pieces: &Stream, label: &str, head: &[u8]) -> Result<Option<Bytes>> {
    let Stream { nats, name } = pieces;
    let (places, subject) = (head.as_chunks::<8>().0, pieces.subject(label));
    let fetch = |place: &[u8; 8]| {
        let request = format!(r#"{{"seq":{}}}"#, u64::from_le_bytes(*place));
        nats.call(nats.client.request(format!("$JS.API.DIRECT.GET.{name}"), request.into()))
    };
    let mut replies = iter(places).map(fetch).buffered(WINDOW);
    let mut event = BytesMut::new();
    while let Some(reply) = replies.next().await {
        let piece = reply.and_then(|reply| {
            let found = reply.headers.as_ref().and_then(|headers| headers.get("Nats-Subject"));
            match found {
                Some(found) if found.as_str() == subject => Ok(reply.payload),
                _ => Err(nats.problem("a piece of an event is missing")),
            }
        });
        match piece {
            Ok(piece) => event.extend_from_slice(&piece),
            // Any replica may have answered, even one that lags. Only the leader knows.
            Err(problem) => {
                let count = pieces.contents().await?.labels.remove(label).unwrap_or(0);
                return if count < places.len() { Ok(None) } else { Err(problem) };
            }
        }
    }
    Ok(Some(event.freeze()))
}

/// Pieces that have no head: how many each label had, and since when.
#[derive(Default)]
pub struct Orphans(HashMap<String, (usize, Instant)>);

impl Orphans {
    /// Takes note of all that there are now, and returns the labels of those that are abandoned.
    pub fn review(&mut self, headless: HashMap<String, usize>, now: Instant) -> Vec<String> {
        let age = |(label, count)| match self.0.get(&label) {
            Some(&(before, since)) if before == count => (label, (count, since)),
            _ => (label, (count, now)),
        };
        self.0 = headless.into_iter().map(age).collect();
        let old = self.0.iter().filter(|(_, (_, since))| now - *since >= ABANDONED);
        old.map(|(label, _)| label.clone()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_pieces_that_have_long_stopped_coming_are_abandoned() {
        let (mut orphans, start) = (Orphans::default(), Instant::now());
        let mut review = |labels: &[(&str, usize)], after| {
            let headless = labels.iter().map(|&(label, count)| (label.into(), count));
            orphans.review(headless.collect(), start + after)
        };
        assert!(review(&[("dead", 2), ("slow", 2), ("ends", 2)], Duration::ZERO).is_empty());
        assert!(review(&[("dead", 2), ("slow", 3)], ABANDONED / 2).is_empty());
        assert_eq!(review(&[("dead", 2), ("slow", 3), ("ends", 2)], ABANDONED), ["dead"]);
    }
}
