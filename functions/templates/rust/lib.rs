use tactus_sdk::{Event, Result};

tactus_sdk::handler!(handle);

fn handle(event: &mut Event) -> Result {
    event.edit().make_ascii_uppercase();
    event.set("content-type", "text/plain");
    Ok(())
}
