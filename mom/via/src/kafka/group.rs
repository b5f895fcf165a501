//! The thread that takes part in a group: it takes and gives up partitions, and commits. Those calls
//! block, and must go on while nobody asks for events.

use std::collections::{HashMap, VecDeque};
use std::mem;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rdkafka::consumer::base_consumer::PartitionQueue;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext};
use rdkafka::error::KafkaResult;
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{ClientContext, Offset, TopicPartitionList};
use tokio::sync::Notify;

use super::ledger::Ledger;
use super::lock;
use super::reader::Fetched;
use crate::server::PATIENCE;

/// What has been acknowledged is committed this often.
const TURN: Duration = Duration::from_millis(100);

/// What the thread shares with the member.
#[derive(Default)]
pub struct Shared {
    pub partitions: Mutex<HashMap<i32, Partition>>,
    /// An error that the member has yet to report.
    pub trouble: Mutex<Option<String>>,
    pub is_leaving: AtomicBool,
    /// There may be an event to take.
    pub news: Arc<Notify>,
}

pub struct Partition {
    pub queue: PartitionQueue<Changes>,
    pub ledger: Ledger,
    /// A verdict counts only if its event was read under this random number.
    pub tenure: u64,
    /// The events that were given back.
    pub returned: VecDeque<Arc<Fetched>>,
    /// How many are out.
    pub held: usize,
    /// Another member is to have it, as soon as none is out.
    pub is_revoked: bool,
    pub needs_commit: bool,
}

/// Keeps what the group has decided for the thread to act on, when it is ready to.
#[derive(Default)]
pub struct Changes {
    /// Whether those partitions are gained, or lost.
    waiting: Mutex<VecDeque<(bool, TopicPartitionList)>>,
    is_closing: AtomicBool,
}

impl ClientContext for Changes {}

impl ConsumerContext for Changes {
    fn rebalance(
        &self,
        consumer: &BaseConsumer<Self>,
        change: RDKafkaRespErr,
        list: &mut TopicPartitionList,
    ) {
        let is_gain = change == RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS;
        if self.is_closing.load(Relaxed) {
            let _ = apply(consumer, is_gain, list);
        } else {
            lock(&self.waiting).push_back((is_gain, list.clone()));
        }
    }
}

fn apply(
    consumer: &BaseConsumer<Changes>,
    is_gain: bool,
    list: &TopicPartitionList,
) -> KafkaResult<()> {
    if is_gain { consumer.incremental_assign(list) } else { consumer.incremental_unassign(list) }
}

pub struct Group {
    pub consumer: Arc<BaseConsumer<Changes>>,
    pub topic: String,
    pub shared: Arc<Shared>,
}

impl Group {
    /// Returns once it has left.
    pub fn run(self) {
        let changes = self.consumer.context();
        while !self.shared.is_leaving.load(Relaxed) {
            // Events come on the partitions' own queues.
            if let Some(Err(error)) = self.consumer.poll(TURN) {
                self.report(Err(error));
            }
            self.commit();
            let Some((is_gain, list)) = lock(&changes.waiting).pop_front() else { continue };
            if is_gain {
                self.gain(&list);
            } else if !self.give_up(&list) {
                lock(&changes.waiting).push_front((is_gain, list));
                continue;
            }
            self.report(apply(&self.consumer, is_gain, &list));
        }
        self.commit();
        lock(&self.shared.partitions).clear();
        changes.is_closing.store(true, Relaxed);
        for (is_gain, list) in mem::take(&mut *lock(&changes.waiting)) {
            let _ = apply(&self.consumer, is_gain, &list);
        }
    }

    fn report(&self, result: KafkaResult<()>) {
        if let Err(error) = result {
            *lock(&self.shared.trouble) = Some(error.to_string());
        }
    }

    fn gain(&self, list: &TopicPartitionList) {
        if list.count() == 0 {
            return;
        }
        // Without the notes, some events that are done are repeated.
        let committed = self.consumer.committed_offsets(list.clone(), PATIENCE);
        for place in committed.as_ref().unwrap_or(list).elements() {
            let number = place.partition();
            let Some(mut queue) = self.consumer.split_partition_queue(&self.topic, number) else {
                continue;
            };
            let news = self.shared.news.clone();
            queue.set_nonempty_callback(move || news.notify_one());
            let ledger = match place.offset() {
                Offset::Offset(offset) => Ledger::resume(offset, place.metadata()),
                _ => Ledger::default(),
            };
            let partition = Partition {
                queue,
                ledger,
                tenure: rand::random(),
                returned: VecDeque::new(),
                held: 0,
                is_revoked: false,
                needs_commit: false,
            };
            lock(&self.shared.partitions).insert(number, partition);
        }
    }

    /// Not while any of their events is held, as their next owner would hand it out again. But if
    /// the group has given this member up for dead, that has happened already.
    fn give_up(&self, list: &TopicPartitionList) -> bool {
        let numbers: Vec<_> = list.elements().iter().map(|place| place.partition()).collect();
        let mut is_held = false;
        for (_, partition) in
            lock(&self.shared.partitions).iter_mut().filter(|(number, _)| numbers.contains(number))
        {
            partition.is_revoked = true;
            is_held |= partition.held > 0;
        }
        if !self.consumer.assignment_lost() {
            if is_held {
                return false;
            }
            self.commit();
        }
        lock(&self.shared.partitions).retain(|number, _| !numbers.contains(number));
        true
    }

    fn commit(&self) {
        let mut list = TopicPartitionList::new();
        for (&number, partition) in lock(&self.shared.partitions).iter_mut() {
            if mem::take(&mut partition.needs_commit) {
                let (offset, note) = partition.ledger.summary();
                let mut place = list.add_partition(&self.topic, number);
                place.set_metadata(note);
                self.report(place.set_offset(Offset::Offset(offset)));
            }
        }
        if list.count() > 0 && self.consumer.commit(&list, CommitMode::Sync).is_err() {
            for (&number, partition) in lock(&self.shared.partitions).iter_mut() {
                partition.needs_commit |= list.find_partition(&self.topic, number).is_some();
            }
        }
    }
}
