//! A program that reads a topic.

use std::cell::{Cell, RefCell};
use std::io;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use tactus_attach::{Answer, MAX_HELD, Request};
use tactus_topics::{MAX_BYTES, Post, Reader, Topic};
use tokio::time::timeout;

use crate::session::{SWEEP_EVERY, Session};

struct Subscriber {
    session: Session,
    /// The events on its ring and those that it is reading, by their numbers.
    held: RefCell<FxHashMap<u64, Rc<Post>>>,
    bytes: Cell<usize>,
}

pub(crate) async fn serve(session: Session, topic: Rc<Topic>) -> io::Result<()> {
    let subscriber = Rc::new(Subscriber { session, held: RefCell::default(), bytes: Cell::new(0) });
    topic.subscribe(&subscriber, true);
    // The program waits for this, and so knows that it will miss nothing from then on.
    subscriber.session.send_arena(topic.arena())?;
    while timeout(SWEEP_EVERY, subscriber.session.gone()).await.is_err() {
        subscriber.sweep();
    }
    Ok(())
}

impl Subscriber {
    fn sweep(&self) {
        for request in std::iter::from_fn(|| self.session.counter.take_request()).take(2 * MAX_HELD)
        {
            if let Request::Release(id) = request {
                self.release(id);
            }
        }
    }

    fn release(&self, id: u64) -> bool {
        let post = self.held.borrow_mut().remove(&id);
        post.map(|post| self.bytes.update(|bytes| bytes - post.size())).is_some()
    }
}

impl Reader for Subscriber {
    fn offer(&self, post: &Rc<Post>) -> usize {
        self.sweep();
        let (Post { sequence, attributes, body }, counter, mut lost) =
            (&**post, &self.session.counter, 0);
        while self.held.borrow().len() >= MAX_HELD || self.bytes.get() + post.size() > MAX_BYTES {
            lost += 1;
            // The oldest that it has not taken gives way. If it has taken them all, this one does.
            if !counter.take_answer().is_some_and(|oldest| self.release(oldest.id)) {
                return lost;
            }
        }
        let (id, sequence) = (*sequence, *sequence);
        let answer = Answer {
            status: 200,
            id,
            sequence,
            body: body.range(),
            attributes: attributes.range(),
            ..Answer::default()
        };
        if !counter.answer(answer) {
            return lost + 1;
        }
        self.held.borrow_mut().insert(id, post.clone());
        self.bytes.update(|bytes| bytes + post.size());
        lost
    }
}
