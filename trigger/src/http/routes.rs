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

    pub(super) async fn answer(
        &self,
        request: Request<impl Source>,
        reach: Reach,
    ) -> Response<Payload> {
        if request.uri().path() == "/healthz" {
            return Response::new(Payload::Bytes("ok\n".into()));
        }
        if request.uri().path().starts_with(RUNS) {
            let (mut head, body) = request.into_parts();
            request::discard(body);
            let (method, uri) = (head.method.clone(), head.uri.clone());
            let admit = |run: &Record| self.admit(&run.workflow, run.auth, &mut head);
            let shown =
                Box::pin(stored::show(&*self.backend, &method, &uri.path()[RUNS.len()..], admit));
            return shown.await.unwrap_or_else(|why| problem(&why));
        }
        let versions = match self.find(request.uri().path(), reach) {
            Ok(Found::Here(versions)) => versions,
            Ok(Found::Elsewhere(mailbox)) => {
                return mailbox.forward(request).await.map(Payload::Bytes);
            }
            Err(why) => return request::refuse(request.into_body(), &why),
        };
        let (mut head, body) = request.into_parts();
        let admitted = self.admit(&versions.stable().plan().name, false, &mut head);
        let key = match admitted.and_then(|()| request::key(&head, request::KEY)) {
            Ok(key) => key.map(|key| Key::new(key.as_bytes())),
            Err(why) => return request::refuse(body, &why),
        };
        let is_async = stored::is_preferred(&head);
        // A stored event's version is chosen when it runs.
        let workflow = if is_async { versions.stable() } else { versions.pick(key) }.clone();
        drop(versions);
        if is_async {
            // Boxed, so that every other request's future need not have room for this one.
            Box::pin(stored::accept(&*workflow, &*self.backend, head, body)).await
        } else {
            invoke::invoke(&*workflow, head, body, key).await
        }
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

    fn find(&self, path: &str, reach: Reach) -> Result<Found<W>, Problem> {
        let not_found = |detail: String| Problem::new(StatusCode::NOT_FOUND, detail);
        let Some((name, _)) = request::split_path(path) else {
            return Err(not_found("a workflow is invoked at /invoke/NAME".into()));
        };
        match self.table.borrow().get(name) {
            Some(Route::Here(versions)) => Ok(Found::Here(versions.clone())),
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
}

enum Found<W> {
    Here(Rc<Versions<W>>),
    Elsewhere(Mailbox),
}
