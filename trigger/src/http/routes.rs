//! Finding the workflow that a request is for.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use hyper::{Request, Response, StatusCode};
use tactus_model::Problem;

use super::mailbox::Mailbox;
use super::reply::{Payload, problem};
use super::{Source, invoke, request};
use crate::Workflow;

/// Where a workflow is served.
pub enum Route<W> {
    /// On this loop.
    Here(Rc<W>),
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
pub struct Routes<W>(RefCell<BTreeMap<String, Route<W>>>);

impl<W> Default for Routes<W> {
    fn default() -> Self {
        Self(RefCell::default())
    }
}

impl<W: Workflow> Routes<W> {
    /// Changes where new requests for `name` go. Those in progress keep the version they found.
    pub fn set(&self, name: String, route: Option<Route<W>>) {
        let mut routes = self.0.borrow_mut();
        match route {
            Some(route) => routes.insert(name, route),
            None => routes.remove(&name),
        };
    }

    pub(super) async fn answer(
        &self,
        request: Request<impl Source>,
        reach: Reach,
    ) -> Response<Payload> {
        if request.uri().path() == "/healthz" {
            return Response::new(Payload::Bytes("ok\n".into()));
        }
        match self.find(request.uri().path(), reach) {
            Ok(Found::Here(workflow)) => invoke::invoke(&*workflow, request).await,
            Ok(Found::Elsewhere(mailbox)) => mailbox.forward(request).await.map(Payload::Bytes),
            Err(why) => {
                request::discard(request.into_body());
                problem(&why)
            }
        }
    }

    fn find(&self, path: &str, reach: Reach) -> Result<Found<W>, Problem> {
        let not_found = |detail: String| Problem::new(StatusCode::NOT_FOUND, detail);
        let Some((name, _)) = request::split_path(path) else {
            return Err(not_found("a workflow is invoked at /invoke/NAME".into()));
        };
        match self.0.borrow().get(name) {
            Some(Route::Here(workflow)) => Ok(Found::Here(workflow.clone())),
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
    Here(Rc<W>),
    Elsewhere(Mailbox),
}
