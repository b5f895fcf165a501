//! A handler on AWS's own Rust runtime, with nothing done to suit Tactus.

use lambda_runtime::{Error, LambdaEvent, service_fn};
use serde_json::{Value, json};

async fn handle(LambdaEvent { payload, context }: LambdaEvent<Value>) -> Result<Value, Error> {
    let number = payload["n"].as_i64().ok_or("there is no number")?;
    Ok(json!({ "twice": 2 * number, "id": context.request_id, "pid": std::process::id() }))
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Error> {
    lambda_runtime::run(service_fn(handle)).await
}
