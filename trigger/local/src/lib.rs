//! The node's side of the programs that attach on its host. The main thread greets each, and hands it
//! to the loop of its workflow or topic.
//!
//! Whoever can open the socket maps whole arenas, and so is trusted with their bytes. But no number
//! that a program writes is used unchecked, and nothing ever waits for one.

mod door;
mod sender;
mod session;
mod subscriber;

use std::rc::Rc;

use tactus_attach::Purpose;
use tactus_host::Linger;
use tactus_topics::Board;
use tactus_trigger::Workflow;
use tactus_trigger::http::Routes;

pub use crate::door::{Door, Visitor};
use crate::session::Session;

/// Serves a program until it hangs up. Call it on the loop that has what the program asks for.
pub async fn serve<W: Workflow>(
    visitor: Visitor,
    routes: Rc<Routes<W>>,
    board: Rc<Board>,
    linger: Linger,
) {
    let (purpose, name) = (visitor.hello.purpose, visitor.hello.name.clone());
    let topic = match (purpose != Purpose::Invoke).then(|| board.topic(&name)).transpose() {
        Ok(topic) => topic,
        Err(why) => return visitor.refuse(400, why),
    };
    // An error means that the program is gone.
    let Ok(session) = Session::open(visitor) else { return };
    let _ = match topic {
        None => sender::serve(session, sender::Invoker { routes, name }, linger).await,
        Some(topic) if purpose == Purpose::Publish => sender::serve(session, topic, linger).await,
        Some(topic) => subscriber::serve(session, topic).await,
    };
}
