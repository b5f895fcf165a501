//! Branches: sharing an event among them, and joining their outputs. No body is copied.

use std::ops::ControlFlow::Continue;
use std::time::Duration;

use tactus_model::{Course, StageId, tables};
use tactus_mom::Event;
use tactus_shm::Buffer;

use crate::walk::{Step, Walk, annotate, mark_as_json, room};

/// A strand that waits for its branches.
pub(crate) struct Join {
    /// The stage that takes their outputs.
    stage: Option<StageId>,
    /// Those that every branch started with.
    attributes: Buffer,
    branches: Vec<Branch>,
    pending: usize,
    /// Of the branch that took the most, and of the one that waited longest.
    steps: u32,
    queued: Duration,
}

struct Branch {
    head: StageId,
    /// Once it has ended: its attributes, and its output unless it was dropped.
    end: Option<(Buffer, Option<Buffer>)>,
}

impl Walk<'_> {
    pub fn fork(
        &mut self,
        id: u64,
        heads: &[StageId],
        stage: Option<StageId>,
        mut event: Event,
    ) -> Step {
        let course = self.run.strand(id).course;
        // Without a join of their own, the branches still end where the enclosing one does.
        let from = Course { until: stage.or(course.until), ..course };
        let mut offshoots = Vec::new();
        for index in 0..heads.len() {
            let body = event.body.share(0..event.body.len());
            offshoots.push(self.offshoot((id, index), &event, body)?);
        }
        self.run.strand(id).join = Some(Box::new(Join {
            stage,
            attributes: event.attributes,
            branches: heads.iter().map(|&head| Branch { head, end: None }).collect(),
            pending: heads.len(),
            steps: course.steps,
            queued: event.queued,
        }));
        for ((branch, event), &head) in offshoots.into_iter().zip(heads) {
            self.advance(branch, from, head, event)?;
        }
        Continue(())
    }

    /// Ends a branch. The last one sets the join going.
    pub fn arrive(&mut self, branch: u64, event: Event, kept: bool) -> Step {
        let Some(branch) = self.run.others.remove(&branch) else { return Continue(()) };
        let Some((id, index)) = branch.parent else { return Continue(()) };
        let strand = self.run.strand(id);
        let Some(join) = &mut strand.join else { return Continue(()) };
        let Event { attributes, body, timed, queued, permit, .. } = event;
        join.branches[index].end = Some((attributes, kept.then_some(body)));
        (join.steps, join.queued) = (join.steps.max(branch.course.steps), join.queued.max(queued));
        join.pending -= 1;
        let Some(join) = strand.join.take_if(|join| join.pending == 0) else { return Continue(()) };

        let (from, next) = (Course { steps: join.steps, ..strand.course }, join.stage);
        strand.course = from;
        let event = Event { timed, permit, ..join.into_event(from.stage)? };
        match next {
            Some(next) => self.advance(id, from, next, event),
            None => self.end(id, event, true),
        }
    }
}

impl Join {
    /// The attributes that the branches set are added in the order of `all`, so the last wins.
    fn into_event(self, stage: StageId) -> Step<Event> {
        let Self { mut attributes, branches, queued, .. } = self;
        let (mut entries, mut listed, mut parts) = (Vec::new(), Vec::new(), Vec::new());
        for Branch { head, end } in branches {
            let Some((theirs, output)) = end else { continue };
            entries.extend_from_slice(theirs.get(attributes.len()..).unwrap_or_default());
            listed.push((head, output.as_ref().map(Buffer::range)));
            parts.extend(output);
        }
        annotate(stage, &mut attributes, &entries)?;
        mark_as_json(stage, &mut attributes)?;
        let table =
            room(stage, attributes.arena().copy(&tables::write_parts(listed.into_iter()), 0))?;
        Continue(Event {
            parts: Some(parts.into()),
            queued,
            ..Event::new(attributes, table, false)
        })
    }
}
