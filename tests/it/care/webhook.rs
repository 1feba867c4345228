//! A loopback endpoint that records its requests, and answers as a test tells it to.

use std::collections::VecDeque;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use serde_json::Value;

pub const SECRET: &str = "T0KEN-hunter2";

#[derive(Clone)]
pub struct Request {
    /// The request line and the headers, in lower case.
    pub head: String,
    pub body: Value,
}

#[derive(Default)]
struct State {
    requests: Vec<Request>,
    answers: VecDeque<&'static str>,
}

pub struct Webhook {
    pub url: String,
    state: Arc<Mutex<State>>,
}

impl Webhook {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/hooks/{SECRET}", listener.local_addr().unwrap());
        let state = Arc::<Mutex<State>>::default();
        let shared = state.clone();
        std::thread::spawn(move || {
            let mut unanswered = Vec::new();
            for mut stream in listener.incoming().flatten() {
                let Some(request) = read(&stream) else { continue };
                let mut state = shared.lock().unwrap();
                state.requests.push(request);
                match state.answers.pop_front().unwrap_or("200 OK") {
                    "silence" => unanswered.push(stream),
                    "hang up" => {}
                    status => {
                        let length = SECRET.len();
                        let headers = format!("Content-Length: {length}\r\nConnection: close");
                        let _ = write!(stream, "HTTP/1.1 {status}\r\n{headers}\r\n\r\n{SECRET}");
                    }
                }
            }
        });
        Self { url, state }
    }

    /// The next answers: each a status with any headers, `silence` or `hang up`. Then it is 200.
    pub fn answer(&self, answers: &[&'static str]) {
        self.state.lock().unwrap().answers = answers.iter().copied().collect();
    }

    pub fn requests(&self) -> Vec<Request> {
        self.state.lock().unwrap().requests.clone()
    }

    pub fn events(&self) -> Vec<String> {
        self.requests().iter().map(|it| it.body["event"].as_str().unwrap().to_owned()).collect()
    }

    pub fn last(&self) -> Value {
        self.requests().pop().unwrap().body
    }
}

fn read(stream: &TcpStream) -> Option<Request> {
    let (mut reader, mut head) = (BufReader::new(stream), String::new());
    while reader.read_line(&mut head).ok()? > 2 {}
    let head = head.to_lowercase();
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
    let mut body = vec![0; length.map_or(0, |length| length.parse().unwrap())];
    reader.read_exact(&mut body).ok()?;
    Some(Request { head, body: serde_json::from_slice(&body).unwrap_or_default() })
}
