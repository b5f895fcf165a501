//! What a node, its supervisor and its workers say to each other.
//!
//! Starting and ending a worker is rare, and goes as JSON over a [`Socket`]. Events go over a
//! [`Link`] in shared memory. All three programs are one binary, so neither has a version.

mod link;
mod messages;
mod moment;
mod words;

pub use link::{Forecast, Link, MAX_BATCH, Progress, WAKE_UP};
pub use messages::{
    Compile, Install, Launch, News, Orders, Serve, TITLE_ROOM, describe_exit, tag_line, untag_line,
};
pub use moment::{LEAD, Moment, since_boot};
pub use tactus_shm::Socket;
pub use words::{Checkpoint, Done, Job, MAX_BLOCKS, Outcome, Part, Reply};
