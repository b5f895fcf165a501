//! The limits that the workflows of one class share, and each one's fair part of them.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::task::Waker;
use std::time::Instant;

use tactus_model::{Failure, Limits};

use crate::rate::Bucket;

/// Whether one that holds `held` of something shared may have more, when `free` is left.
///
/// Alone it gets four fifths, so there is always some for a newcomer; and those that all want more
/// end up with equal parts. It needs no list of who is active.
pub fn is_fair(held: usize, free: usize) -> bool {
    held < free.saturating_mul(4)
}

/// What the workflows of one class share. It lives on that class's loop.
#[derive(Debug, Clone, Default)]
pub struct Share(Rc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    limits: Cell<Limits>,
    bucket: RefCell<Option<Bucket>>,
    bytes: Rc<Cell<usize>>,
    at_work: Cell<usize>,
    /// The workflows that have an event and a worker but no permit. They are served in turn.
    line: RefCell<VecDeque<Rc<Member>>>,
}

impl Share {
    /// Changes the limits. Nothing that is in progress is disturbed.
    pub fn set_limits(&self, limits: Limits) {
        if self.0.limits.replace(limits).rate != limits.rate {
            self.0.bucket.replace(limits.rate.map(Bucket::new));
        }
        self.0.call_next();
    }

    pub(crate) fn tally(&self) -> Rc<Cell<usize>> {
        self.0.bytes.clone()
    }

    pub(crate) fn bytes(&self) -> usize {
        self.0.limits.get().bytes.unwrap_or(usize::MAX)
    }

    /// Whether a workflow that holds `held` bytes may have `more`.
    pub(crate) fn has_room(&self, held: usize, more: usize) -> bool {
        let free = self.0.limits.get().bytes.map(|limit| limit.saturating_sub(self.0.bytes.get()));
        free.is_none_or(|free| more <= free && is_fair(held, free))
    }
}

impl Shared {
    fn has_permit(&self) -> bool {
        self.limits.get().concurrency.is_none_or(|limit| self.at_work.get() < limit)
    }

    fn call_next(&self) {
        if let Some(next) = self.line.borrow().front().filter(|_| self.has_permit()) {
            next.waker.borrow().wake_by_ref();
        }
    }
}

/// One workflow's part in its class's [`Share`].
#[derive(Debug)]
pub(crate) struct Member {
    class: Rc<Shared>,
    concurrency: Option<usize>,
    at_work: Cell<usize>,
    in_line: Cell<bool>,
    waker: RefCell<Waker>,
    /// The class's tokens that it has taken lately, and when that was last brought up to date.
    recent: Cell<Option<(f64, Instant)>>,
}

/// A place among the runs at work. Dropping it makes way for the next.
#[derive(Debug)]
pub struct Permit(Rc<Member>);

impl Member {
    pub fn new(share: &Share, concurrency: Option<usize>) -> Rc<Self> {
        Rc::new(Self {
            class: share.0.clone(),
            concurrency,
            at_work: Cell::new(0),
            in_line: Cell::new(false),
            waker: RefCell::new(Waker::noop().clone()),
            recent: Cell::new(None),
        })
    }

    pub fn set_waker(&self, waker: &Waker) {
        self.waker.borrow_mut().clone_from(waker);
    }

    /// Takes one of the class's tokens, if it has a rate.
    pub fn take_token(&self, now: Instant) -> Result<(), Failure> {
        let mut bucket = self.class.bucket.borrow_mut();
        let Some(bucket) = bucket.as_mut() else { return Ok(()) };
        let faded = |(taken, at): (f64, Instant)| {
            taken * (-(now - at).div_duration_f64(bucket.rate.per)).exp()
        };
        let recent = self.recent.get().map_or(0.0, faded);
        if !is_fair(recent as usize, bucket.level(now) as usize) {
            return Err(bucket.refusal("class"));
        }
        bucket.take();
        self.recent.set(Some((recent + 1.0, now)));
        Ok(())
    }

    pub fn is_limited(&self) -> bool {
        self.concurrency.is_some() || self.class.limits.get().concurrency.is_some()
    }

    /// The most that its class's port may have.
    pub fn connections(&self) -> usize {
        self.class.limits.get().connections.unwrap_or(usize::MAX)
    }

    /// A permit, if there is one and it is this workflow's turn. If not, it gets in line.
    pub fn begin(self: &Rc<Self>) -> Option<Permit> {
        if self.is_at_own_limit() {
            self.leave_line();
            return None;
        }
        let is_first = self.class.line.borrow().front().is_none_or(|first| Rc::ptr_eq(first, self));
        if !(is_first && self.class.has_permit()) {
            if !self.in_line.replace(true) {
                self.class.line.borrow_mut().push_back(self.clone());
            }
            return None;
        }
        self.at_work.update(|count| count + 1);
        self.class.at_work.update(|count| count + 1);
        self.leave_line();
        Some(Permit(self.clone()))
    }

    pub fn leave_line(self: &Rc<Self>) {
        if self.in_line.replace(false) {
            self.class.line.borrow_mut().retain(|member| !Rc::ptr_eq(member, self));
            self.class.call_next();
        }
    }

    pub fn is_at_own_limit(&self) -> bool {
        self.concurrency.is_some_and(|limit| self.at_work.get() >= limit)
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let Self(member) = self;
        if member.is_at_own_limit() {
            member.waker.borrow().wake_by_ref();
        }
        member.at_work.update(|count| count - 1);
        member.class.at_work.update(|count| count - 1);
        member.class.call_next();
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tactus_model::Rate;

    use super::*;

    fn two_members(limits: Limits) -> [Rc<Member>; 2] {
        let share = Share::default();
        share.set_limits(limits);
        [(); 2].map(|()| Member::new(&share, None))
    }

    #[test]
    fn workflows_take_turns_at_a_class_limit() {
        let [flood, neighbour] = two_members(Limits { concurrency: Some(1), ..Limits::default() });
        let first = flood.begin().unwrap();
        assert!(neighbour.begin().is_none() && flood.begin().is_none());
        drop(first);
        assert!(flood.begin().is_none());
        drop(neighbour.begin().unwrap());
        assert!(flood.begin().is_some());
    }

    #[test]
    fn a_flood_leaves_its_neighbour_the_rate_that_it_needs() {
        let rate = Rate { events: 100, per: Duration::from_secs(1) };
        let [flood, neighbour] = two_members(Limits { rate: Some(rate), ..Limits::default() });
        let (start, mut flooded) = (Instant::now(), 0);
        for tick in 0..100_000 {
            let now = start + Duration::from_micros(100) * tick;
            flooded += usize::from(flood.take_token(now).is_ok());
            if tick % 500 == 0 {
                neighbour.take_token(now).unwrap();
            }
        }
        // Ten seconds' worth and the first burst, less the neighbour's 200.
        assert!((800..=900).contains(&flooded), "{flooded}");
    }
}
