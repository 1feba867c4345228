//! The agent, its metrics and units, `init`, the manual, and the harness itself.

mod advice;
mod agent;
mod fleet;
mod growth;
mod harness;
mod init;
mod manual;
mod metrics;
mod output;
mod packaging;
mod pt_archiver;
mod status;

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::Value;

use crate::support::{Command, Process, Sandbox};

/// An agent that prints its runs, and serves on a port of the kernel's choosing.
pub struct Agent {
    pub process: Process,
    address: String,
}

impl Agent {
    pub fn start(sandbox: &Sandbox) -> Self {
        Self::start_with(sandbox, |command| command)
    }

    fn start_with(sandbox: &Sandbox, adjust: impl FnOnce(Command) -> Command) -> Self {
        sandbox.configure("agent.listen = '127.0.0.1:0'");
        let mut process = adjust(sandbox.command("agent --json")).spawn();
        process.wait_for_log("policies on a schedule");
        let log = process.stderr();
        let address = log.split("http://").nth(1).unwrap().split_whitespace().next().unwrap();
        Self { address: address.to_owned(), process }
    }

    /// The whole response, with its status line and headers.
    fn request(&self, method_and_path: &str) -> String {
        let mut stream = TcpStream::connect(&self.address).unwrap();
        write!(stream, "{method_and_path} HTTP/1.1\r\nHost: agent\r\nConnection: close\r\n\r\n")
            .unwrap();
        let mut response = String::new();
        stream.read_to_string(&mut response).unwrap();
        response
    }

    fn metrics(&self) -> String {
        self.request("GET /metrics").split_once("\r\n\r\n").unwrap().1.to_owned()
    }

    pub fn metric(&self, start: &str) -> Option<f64> {
        sample(&self.metrics(), start)
    }

    fn runs(&self) -> Vec<Value> {
        self.process.stdout().lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }

    /// The first run that ended with this outcome or reason.
    #[track_caller]
    fn wait_for_run(&self, ending: &str) -> Value {
        let fits = |run: &Value| run["outcome"] == ending || run["reason"] == ending;
        crate::support::wait_for(ending, || self.runs().into_iter().find(fits))
    }
}

/// The value of the first series that starts so.
fn sample(page: &str, start: &str) -> Option<f64> {
    let line = page.lines().find(|line| line.starts_with(start))?;
    Some(line.rsplit_once(' ').unwrap().1.parse().unwrap())
}
