//! A program that borrows buffers, fills them, and sends them to a workflow or a topic.

use std::io;
use std::pin::pin;
use std::rc::Rc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use tactus_attach::{ARENAS, Answer, MAX_HELD, Request};
use tactus_engine::Submission;
use tactus_host::Linger;
use tactus_model::{Failure, Problem, RunId, attributes, show_size};
use tactus_mom::{Event, Key};
use tactus_shm::{Arena, Buffer};
use tactus_topics::{MAX_BYTES, Topic};
use tactus_trigger::http::Routes;
use tactus_trigger::{Until, Workflow};
use tokio::task::{consume_budget, yield_now};
use tokio::time::sleep;

use crate::session::{SWEEP_EVERY, Session};

/// How long to poll for the next request of a program that spins.
const LINGER: Duration = Duration::from_micros(100);

/// An HTTP status and a reason.
type Refusal = (u16, String);

/// Where buffers come from, and are sent to.
pub(crate) trait Destination {
    /// An empty one with room for `len` bytes, for a program that already has `held` bytes.
    fn lend(&self, len: usize, held: usize) -> Result<Buffer, Refusal>;

    /// Returns the event's number, and any output.
    async fn send(
        &self,
        attributes: Vec<u8>,
        body: Buffer,
    ) -> Result<(u64, Option<Event>), Refusal>;
}

pub(crate) struct Invoker<W> {
    pub routes: Rc<Routes<W>>,
    pub name: String,
}

/// What one program holds.
struct Loans {
    session: Session,
    /// A buffer to fill, or an output with its attributes.
    held: FxHashMap<u64, (Buffer, Option<Buffer>)>,
    /// The size of the bodies' blocks.
    bytes: usize,
    last_id: u64,
    /// Those that it has mapped, and the place that was used last.
    arenas: ([Option<Arena>; ARENAS], usize),
}

pub(crate) async fn serve(
    session: Session,
    to: impl Destination,
    mut linger: Linger,
) -> io::Result<()> {
    let mut loans = Loans {
        session,
        held: FxHashMap::default(),
        bytes: 0,
        last_id: 0,
        arenas: Default::default(),
    };
    let (mut awake_until, mut sweep) = (None, pin!(sleep(SWEEP_EVERY)));
    loop {
        let Session { counter, .. } = &loans.session;
        let mut request = counter.take_request();
        if request.is_none() {
            let now = Instant::now();
            if awake_until.is_some_and(|until| now < until) && linger.pause(now) {
                request = counter.take_request();
                if request.is_none() {
                    yield_now().await;
                    continue;
                }
            } else {
                counter.node_bell.arm();
                request = counter.take_request();
                if request.is_none() {
                    tokio::select! {
                        rung = loans.session.rung() => rung?,
                        () = loans.session.gone() => return Ok(()),
                        () = &mut sweep => sweep.set(sleep(SWEEP_EVERY)),
                    }
                }
                counter.node_bell.disarm();
            }
        }
        let answer = match request {
            None => continue,
            Some(Request::Release(id)) => {
                loans.take(id);
                consume_budget().await;
                continue;
            }
            Some(Request::Borrow(len)) => loans.borrow(&to, len),
            Some(Request::Send { id, len, text, spins }) => {
                let answer = loans.send(&to, id, len, text).await;
                awake_until = spins.then(|| Instant::now() + LINGER);
                answer
            }
        };
        let counter = &loans.session.counter;
        let refusal = |(status, why): Refusal| Answer {
            status,
            attributes: 0..counter.write_text(why.as_bytes()),
            ..Answer::default()
        };
        if !counter.answer(answer.unwrap_or_else(refusal)) {
            return Ok(());
        }
        consume_budget().await;
    }
}

impl Loans {
    fn borrow(&mut self, from: &impl Destination, len: usize) -> Result<Answer, Refusal> {
        if self.held.len() >= MAX_HELD {
            return Err((
                429,
                format!("the program holds its limit of {MAX_HELD} buffers and outputs"),
            ));
        }
        let buffer = from.lend(len, self.bytes)?;
        let answer = Answer { body: buffer.block().prefix(len), ..self.place(buffer.arena())? };
        Ok(Answer { id: self.hold(buffer, None), ..answer })
    }

    async fn send(
        &mut self,
        to: &impl Destination,
        id: u64,
        len: usize,
        text: usize,
    ) -> Result<Answer, Refusal> {
        let body = self.take(id).filter(|(_, attributes)| attributes.is_none());
        let body = body
            .and_then(|(body, _)| body.with_len(len))
            .ok_or((400, "that buffer was not lent".into()))?;
        let mut encoded = Vec::with_capacity(128);
        for (key, value) in attributes::entries(&self.session.counter.read_text(text)) {
            if !attributes::is_key(key) || str::from_utf8(value).is_err() {
                return Err((
                    400,
                    format!("{:?} cannot be an attribute", String::from_utf8_lossy(key)),
                ));
            }
            attributes::push(&mut encoded, key, value);
        }
        let (sequence, output) = to.send(encoded, body).await?;
        let spare = (self.held.len() < MAX_HELD).then(|| to.lend(len, self.bytes).ok()).flatten();
        let Some(arena) = output
            .as_ref()
            .map(|event| &event.body)
            .or(spare.as_ref())
            .map(|it| it.arena().clone())
        else {
            return Ok(Answer { status: 204, sequence, ..Answer::default() });
        };
        let mut answer = Answer { sequence, ..self.place(&arena)? };
        if let Some(Event { attributes, body, .. }) = output {
            (answer.body, answer.attributes) = (body.range(), attributes.range());
            answer.id = self.hold(body, Some(attributes));
        }
        // It saves the next request a round trip.
        if let Some(spare) = spare.filter(|spare| *spare.arena() == arena) {
            let room = spare.block().prefix(len);
            answer.spare = (self.hold(spare, None), room);
        }
        Ok(answer)
    }

    fn hold(&mut self, body: Buffer, attributes: Option<Buffer>) -> u64 {
        self.last_id += 1;
        self.bytes += body.block().capacity();
        self.held.insert(self.last_id, (body, attributes));
        self.last_id
    }

    fn take(&mut self, id: u64) -> Option<(Buffer, Option<Buffer>)> {
        self.held.remove(&id).inspect(|(body, _)| self.bytes -= body.block().capacity())
    }

    /// An answer about `arena`, which the program is sent if it has not mapped it.
    fn place(&mut self, arena: &Arena) -> Result<Answer, Refusal> {
        let (mapped, last) = &mut self.arenas;
        let known = mapped.iter().position(|other| other.as_ref() == Some(arena));
        *last = known.unwrap_or((*last + 1) % ARENAS);
        if known.is_none() {
            self.session
                .send_arena(arena)
                .map_err(|why| (503, format!("cannot share the memory: {why}")))?;
            mapped[*last] = Some(arena.clone());
        }
        Ok(Answer { status: 200, arena: *last, is_new: known.is_none(), ..Answer::default() })
    }
}

impl Destination for Rc<Topic> {
    fn lend(&self, len: usize, held: usize) -> Result<Buffer, Refusal> {
        check_share(held, MAX_BYTES)?;
        self.allocate(len).map_err(|why| (if len > MAX_BYTES { 413 } else { 429 }, why))
    }

    async fn send(
        &self,
        attributes: Vec<u8>,
        body: Buffer,
    ) -> Result<(u64, Option<Event>), Refusal> {
        self.publish(&attributes, body).map(|sequence| (sequence, None)).map_err(|why| (429, why))
    }
}

impl<W: Workflow> Destination for Invoker<W> {
    fn lend(&self, len: usize, held: usize) -> Result<Buffer, Refusal> {
        let version = self.routes.here(&self.name).map_err(refusal)?.stable().clone();
        check_size(&*version, len)?;
        check_share(held, version.plan().queue.bytes / 2)?;
        version.admission().allocate(len).map_err(busy)
    }

    async fn send(
        &self,
        mut encoded: Vec<u8>,
        body: Buffer,
    ) -> Result<(u64, Option<Event>), Refusal> {
        let key = attributes::get(&encoded, attributes::KEY.as_bytes()).map(Key::new);
        let (version, run) = (
            self.routes.here(&self.name).map_err(refusal)?.pick(key).clone(),
            RunId::new(rand::random()),
        );
        check_size(&*version, body.len())?;
        attributes::push_run(&mut encoded, run, &self.name);
        let admission = version.admission();
        let event = if body.arena() != admission.arena() {
            // It was borrowed from another version.
            admission.take(&encoded, &body).await
        } else if admission.has_room(0) {
            admission.attach(&encoded).map(|attributes| Event::new(attributes, body, false))
        } else {
            Err(Failure::busy("the workflow holds all the bytes that it may"))
        };
        let outcome = version
            .submit(
                run,
                Submission { event: event.map_err(busy)?, deadline: None, key, due: None },
                Until::Ended,
            )
            .await;
        outcome
            .map(|output| (0, output))
            .map_err(|failure| refusal(failure.problem(version.plan(), run)))
    }
}

fn check_size(version: &impl Workflow, len: usize) -> Result<(), Refusal> {
    let limit = version.plan().max_body;
    if len > limit {
        Err((413, format!("the body is larger than `max_body`, which is {}", show_size(limit))))
    } else {
        Ok(())
    }
}

/// A program that forgets to release must leave room for other callers.
fn check_share(held: usize, limit: usize) -> Result<(), Refusal> {
    if held > limit {
        Err((429, format!("the program holds over {} in buffers and outputs", show_size(limit))))
    } else {
        Ok(())
    }
}

fn busy(failure: Failure) -> Refusal {
    refusal(failure.refusal())
}

fn refusal(Problem { status, detail, stage, .. }: Problem) -> Refusal {
    (status, stage.map(|stage| format!("stage `{stage}`: ")).unwrap_or_default() + &detail)
}
