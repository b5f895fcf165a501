//! A node's public topics. Each lives on the loop of its class and has an arena of its own, in which
//! all its subscribers read one copy of an event.

mod remote;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::rc::{Rc, Weak};
use std::time::Duration;

use tactus_model::{TOPIC_NAMES, TopicSettings, is_topic_name};
use tactus_shm::{Arena, Buffer};

pub use crate::remote::{Delivery, Inbox, Topics};

/// The most bytes in an event, in those that a topic keeps, and in those that one subscriber holds.
pub const MAX_BYTES: usize = 256 << 20;
/// Of address space, which bounds what stalled subscribers can hold between them.
const CAPACITY: usize = 16 << 30;
const MAX_TOPICS: usize = 1024;
const TRIM_EVERY: Duration = Duration::from_secs(1);

/// An event of a topic. It lasts for as long as any subscriber holds it.
#[derive(Debug)]
pub struct Post {
    /// Counts the topic's events from 1.
    pub sequence: u64,
    /// As [`tactus_model::attributes`] encodes them.
    pub attributes: Buffer,
    /// Any bytes.
    pub body: Buffer,
}

impl Post {
    /// The memory that it holds: all of the block that was borrowed for its body.
    pub fn size(&self) -> usize {
        self.body.block().capacity()
    }
}

/// A subscriber.
pub trait Reader {
    /// Takes an event without waiting, and says how many events it has lost for want of room.
    fn offer(&self, post: &Rc<Post>) -> usize;
}

/// One topic.
pub struct Topic {
    arena: Arena,
    keep: usize,
    kept: RefCell<(VecDeque<Rc<Post>>, usize)>,
    readers: RefCell<Vec<Weak<dyn Reader>>>,
    counts: Cell<Counts>,
    is_trimming: Cell<bool>,
}

/// What has happened on a topic.
#[derive(Debug, Clone, Copy, Default)]
pub struct Counts {
    /// Its events.
    pub published: u64,
    /// Those that some subscriber had no room for, once for each.
    pub lost: u64,
}

impl Topic {
    /// Where its events are.
    pub fn arena(&self) -> &Arena {
        &self.arena
    }

    /// An empty buffer with room for `len` bytes, or why there is none.
    pub fn allocate(self: &Rc<Self>, len: usize) -> Result<Buffer, String> {
        if len > MAX_BYTES {
            return Err(format!("an event of a topic may have up to {} MiB", MAX_BYTES >> 20));
        }
        if !self.is_trimming.replace(true) {
            tokio::task::spawn_local(trim(Rc::downgrade(self)));
        }
        self.arena.allocate(len).ok_or_else(|| "the topic's shared memory is full".into())
    }

    /// Gives `body`, which is in its arena, to every subscriber. Returns the event's number.
    pub fn publish(self: &Rc<Self>, encoded: &[u8], body: Buffer) -> Result<u64, String> {
        let (mut attributes, mut counts) = (self.allocate(encoded.len())?, self.counts.get());
        assert!(attributes.append(encoded), "the block was made for them");
        counts.published += 1;
        let post = Rc::new(Post { sequence: counts.published, attributes, body });
        self.readers.borrow_mut().retain(|reader| {
            reader.upgrade().map(|reader| counts.lost += reader.offer(&post) as u64).is_some()
        });
        self.counts.set(counts);
        let (kept, bytes) = &mut *self.kept.borrow_mut();
        *bytes += post.size();
        kept.push_back(post);
        while (kept.len() > self.keep || *bytes > MAX_BYTES)
            && let Some(oldest) = kept.pop_front()
        {
            *bytes -= oldest.size();
        }
        Ok(counts.published)
    }

    /// Offers it each new event for as long as it lasts, after those that are kept if it wants `history`.
    pub fn subscribe(&self, reader: &Rc<impl Reader + 'static>, history: bool) {
        self.kept.borrow().0.iter().filter(|_| history).for_each(|post| _ = reader.offer(post));
        let mut readers = self.readers.borrow_mut();
        readers.retain(|other| other.strong_count() > 0);
        readers.push(Rc::downgrade(reader) as _);
    }
}

async fn trim(topic: Weak<Topic>) {
    while let Some(topic) = {
        tokio::time::sleep(TRIM_EVERY).await;
        topic.upgrade()
    } {
        if !topic.arena.trim() {
            return topic.is_trimming.set(false);
        }
    }
}

/// The topics of one loop.
pub struct Board {
    settings: BTreeMap<String, TopicSettings>,
    open: RefCell<BTreeMap<String, Rc<Topic>>>,
}

impl Board {
    /// With the node file's settings.
    pub fn new(settings: BTreeMap<String, TopicSettings>) -> Self {
        Self { settings, open: RefCell::default() }
    }

    /// The topic of that name, which is made if there is none.
    pub fn topic(&self, name: &str) -> Result<Rc<Topic>, String> {
        let mut open = self.open.borrow_mut();
        if let Some(topic) = open.get(name) {
            return Ok(topic.clone());
        }
        if !is_topic_name(name) {
            return Err(format!("{name:?} cannot name a topic; {TOPIC_NAMES}"));
        }
        open.retain(|_, topic| {
            Rc::strong_count(topic) > 1 || topic.keep > 0 || topic.is_trimming.get()
        });
        if open.len() >= MAX_TOPICS {
            return Err(format!("the class has its limit of {MAX_TOPICS} topics in use"));
        }
        let arena = Arena::new(CAPACITY, Rc::default())
            .map_err(|why| format!("cannot make the topic's memory: {why}"))?;
        let (kept, readers, counts, is_trimming) = Default::default();
        let keep = self.settings.get(name).map_or(0, |settings| settings.keep);
        let topic = Topic { arena, keep, kept, readers, counts, is_trimming };
        Ok(open.entry(name.into()).or_insert(topic.into()).clone())
    }

    /// By name.
    pub fn counts(&self) -> Vec<(String, Counts)> {
        self.open.borrow().iter().map(|(name, topic)| (name.clone(), topic.counts.get())).collect()
    }
}
