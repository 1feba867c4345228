//! `ebbtide notify`

use crate::agent;
use crate::cli::globals::Globals;
use crate::cli::output;
use crate::model::error::Result;

#[derive(clap::Args)]
pub struct Args {
    /// Send one message to the URL under [notify]
    #[arg(long, required = true)]
    test: bool,
    /// Call ping_url instead, which tells the dead-man service that all is well
    #[arg(long)]
    ping: bool,
}

pub async fn execute(args: Args, globals: &Globals) -> Result<u8> {
    let config = std::sync::Arc::new(globals.load_offline()?);
    let what = if args.ping { "ping" } else { "message" };
    let sent = agent::send_test(&config, args.ping).await;
    sent.map_err(|error| error.during(format!("the test {what} was not sent")))?;
    match globals.json {
        true => output::json_line(&serde_json::json!({ "sent": true, "kind": what })),
        false => output::line(format!("The test {what} was accepted.")),
    };
    Ok(0)
}
