//! The HTTP trigger: `/invoke/NAME` and `/runs/ID`, over HTTP/1.1 and HTTP/2.

mod invoke;
mod mailbox;
mod reply;
mod request;
mod routes;
mod server;
mod stored;

pub use mailbox::{Inbox, Mailbox, mailbox};
pub use routes::{Reach, Route, Routes};
pub use server::{Door, serve};

type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// A request's body, wherever it was accepted.
pub trait Source:
    hyper::body::Body<Data = bytes::Bytes, Error: Into<BoxError>> + Send + Unpin + 'static
{
}

impl<B> Source for B where
    B: hyper::body::Body<Data = bytes::Bytes, Error: Into<BoxError>> + Send + Unpin + 'static
{
}
