//! Finding the workflow that a request is for.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use hyper::http::request::Parts;
use hyper::{Request, Response, StatusCode};
use tactus_model::{Problem, Record};
use tactus_mom::Key;
use tactus_mom::backend::Backend;

use super::mailbox::Mailbox;
use super::reply::{Payload, problem};
use super::{Credential, Source, Trusted, invoke, request, stored};
use crate::{Versions, Workflow};

const RUNS: &str = "/runs/";

/// Where a workflow is served.
pub enum Route<W> {
    /// On this loop.
    Here(Rc<Versions<W>>),
    /// On the loop of another class.
    Elsewhere(Mailbox),
    /// Nowhere, for this reason.
    Unavailable(String),
}

/// Which workflows a listener serves.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    /// Those of its own loop.
    OwnClass,
    /// All of them.
    EveryClass,
}

/// One loop's table of workflows.
pub struct Routes<W> {
    table: RefCell<BTreeMap<String, Route<W>>>,
    /// Those of all workflows that have one, wherever they are served.
    credentials: RefCell<BTreeMap<String, Credential>>,
    backend: Arc<dyn Backend>,
}

impl<W: Workflow> Routes<W> {
    /// With none. Async runs are stored in `backend`.
    pub fn new(backend: Arc<dyn Backend>) -> Self {
        Self { table: RefCell::default(), credentials: RefCell::default(), backend }
    }

    /// Changes where new requests for `name` go. Those in progress keep the version they found.
    pub fn set(&self, name: String, route: Option<Route<W>>, credential: Option<Credential>) {
        match credential {
            Some(credential) => self.credentials.borrow_mut().insert(name.clone(), credential),
            None => self.credentials.borrow_mut().remove(&name),
        };
        let mut routes = self.table.borrow_mut();
        match route {
            Some(route) => routes.insert(name, route),
            None => routes.remove(&name),
        };
    }

    /// The versions of a workflow that this loop serves.
    pub fn here(&self, name: &str) -> Result<Rc<Versions<W>>, Problem> {
        match self.table.borrow().get(name) {
            Some(Route::Here(versions)) => Ok(versions.clone()),
            Some(Route::Elsewhere(_)) => Err(Problem::new(
                StatusCode::GONE,
                format!("`{name}` has moved to another class; attach again"),
            )),
            Some(Route::Unavailable(why)) => {
                Err(Problem::new(StatusCode::SERVICE_UNAVAILABLE, why))
            }
            None => Err(Problem::no_workflow(name)),
        }
    }

    /// This future is copied for every request. So it holds the request once, and the rarer ways in boxes.
    pub(super) fn answer(
        self: Rc<Self>,
        request: Request<impl Source>,
        reach: Reach,
    ) -> impl Future<Output = Response<Payload>> {
        let (mut head, mut body) = request.into_parts();
        async move {
            let answer = match self.find(&mut head, reach) {
                Ok(Found::Here(workflow, key)) => {
                    invoke::invoke(&*workflow, &mut head, &mut body, key).await
                }
                Ok(Found::Store(workflow)) => {
                    Box::pin(stored::accept(&*workflow, &*self.backend, &head, &mut body)).await
                }
                Ok(Found::Elsewhere(mailbox)) => {
                    return Box::pin(mailbox.forward(Request::from_parts(head, body)))
                        .await
                        .map(Payload::Bytes);
                }
                Ok(Found::Run) => Box::pin(self.show(&mut head)).await,
                Ok(Found::Health) => Ok(Response::new(Payload::Bytes("ok\n".into()))),
                Err(why) => Err(why),
            };
            request::discard(body);
            answer.unwrap_or_else(|why| problem(&why))
        }
    }

    async fn show(&self, head: &mut Parts) -> Result<Response<Payload>, Problem> {
        let (method, uri) = (head.method.clone(), head.uri.clone());
        let admit = |run: &Record| self.admit(&run.workflow, run.auth, head);
        stored::show(&*self.backend, &method, &uri.path()[RUNS.len()..], admit).await
    }

    /// What `had_auth` stays closed when its workflow is gone, or has a token no more.
    fn admit(&self, workflow: &str, had_auth: bool, head: &mut Parts) -> Result<(), Problem> {
        let shown =
            self.credentials.borrow().get(workflow).map(|token| token.take_from(&mut head.headers));
        if shown.unwrap_or(!had_auth) || head.extensions.get::<Trusted>().is_some() {
            return Ok(());
        }
        let detail = "this workflow needs its token, as `Authorization: Bearer TOKEN`";
        Err(Problem::new(StatusCode::UNAUTHORIZED, detail))
    }

    fn find(&self, head: &mut Parts, reach: Reach) -> Result<Found<W>, Problem> {
        let not_found = |detail: String| Problem::new(StatusCode::NOT_FOUND, detail);
        let name = match head.uri.path() {
            path if let Some((name, _)) = request::split_path(path) => name,
            path if path.starts_with(RUNS) => return Ok(Found::Run),
            "/healthz" => return Ok(Found::Health),
            path if path.starts_with("/v1/") => {
                return Err(not_found(
                    "this port serves only /invoke/NAME; the API is on the control port".into(),
                ));
            }
            _ => return Err(not_found("a workflow is invoked at /invoke/NAME".into())),
        };
        match self.table.borrow().get(name) {
            Some(Route::Here(versions)) => self.choose(versions, head),
            Some(Route::Elsewhere(_)) if reach == Reach::OwnClass => {
                Err(not_found(format!("`{name}` is not of the class that this port serves")))
            }
            Some(Route::Elsewhere(mailbox)) => Ok(Found::Elsewhere(mailbox.clone())),
            Some(Route::Unavailable(why)) => {
                Err(Problem::new(StatusCode::SERVICE_UNAVAILABLE, why))
            }
            None => Err(Problem::no_workflow(name)),
        }
    }

    fn choose(&self, versions: &Versions<W>, head: &mut Parts) -> Result<Found<W>, Problem> {
        self.admit(&versions.stable().plan().name, false, head)?;
        let key = request::key(head, &request::KEY)?.map(|key| Key::new(key.as_bytes()));
        // A stored event's version is chosen when it runs.
        Ok(if stored::is_preferred(head) {
            Found::Store(versions.stable().clone())
        } else {
            Found::Here(versions.pick(key).clone(), key)
        })
    }
}

/// What a request is for.
enum Found<W> {
    /// A run of this version, while the caller waits.
    Here(Rc<W>, Option<Key>),
    /// An async run.
    Store(Rc<W>),
    Elsewhere(Mailbox),
    /// A stored run's record or output.
    Run,
    Health,
}
