//! A small HTTP server on loopback, for replies that only a cloud gives.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;

use percent_encoding::percent_decode_str;

pub struct Request {
    pub method: String,
    /// The path and the query, as they were sent.
    pub target: String,
    headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

/// The bytes of a whole reply.
pub struct Reply(pub Vec<u8>);

impl Request {
    fn read(stream: &TcpStream) -> Option<Self> {
        let mut stream = BufReader::new(stream);
        let mut lines = (&mut stream).lines().map_while(Result::ok).take_while(|it| !it.is_empty());
        let first = lines.next()?;
        let mut words = first.split(' ').map(str::to_owned);
        let header =
            |line: String| line.split_once(": ").map(|(a, b)| (a.to_lowercase(), b.into()));
        let (method, target) = (words.next()?, words.next()?);
        let headers = lines.filter_map(header).collect();
        let mut request = Self { method, target, headers, body: Vec::new() };
        let length = request.header("content-length").map_or(0, |it| it.parse().unwrap());
        request.body.resize(length, 0);
        stream.read_exact(&mut request.body).ok().map(|()| request)
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(own, _)| own == name).map(|(_, value)| value.as_str())
    }

    pub fn path(&self) -> String {
        percent_decode_str(self.target.split('?').next().unwrap()).decode_utf8().unwrap().into()
    }

    pub fn query(&self, name: &str) -> Option<String> {
        let mut pairs = url::form_urlencoded::parse(self.target.split_once('?')?.1.as_bytes());
        pairs.find(|(own, _)| own == name).map(|(_, value)| value.into())
    }

    /// Passes it on as it is, so that its signature still holds.
    pub fn forward(&self, port: u16) -> Reply {
        let headers: String = self.headers.iter().map(|(a, b)| format!("{a}: {b}\r\n")).collect();
        let Self { method, target, body, .. } = self;
        let head = format!("{method} {target} HTTP/1.1\r\n{headers}connection: close\r\n\r\n");
        let (mut stream, mut reply) = (TcpStream::connect(("127.0.0.1", port)).unwrap(), vec![]);
        let _ = stream.write_all(&[head.as_bytes(), body].concat());
        let _ = stream.read_to_end(&mut reply);
        Reply(reply)
    }
}

impl Reply {
    pub fn new(status: u16, headers: &[(&str, String)], body: impl AsRef<[u8]>) -> Self {
        let body = body.as_ref();
        let headers: String = headers.iter().map(|(a, b)| format!("{a}: {b}\r\n")).collect();
        let length = format!("content-length: {}\r\nconnection: close", body.len());
        Self(
            [format!("HTTP/1.1 {status} X\r\n{headers}{length}\r\n\r\n").as_bytes(), body].concat(),
        )
    }

    /// In the form that all three clouds use.
    pub fn error(status: u16, code: &str, message: &str) -> Self {
        let body = format!("<Error><Code>{code}</Code><Message>{message}</Message></Error>");
        Self::new(status, &[], body)
    }
}

/// Answers one request on each connection, until the tests end. Returns the port.
pub fn serve(answer: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> u16 {
    let (listener, answer) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(answer));
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let answer = answer.clone();
            std::thread::spawn(move || {
                let Some(request) = Request::read(&stream) else { return };
                let Reply(mut reply) = answer(&request);
                let head = reply.windows(4).position(|it| it == b"\r\n\r\n");
                if let Some(end) = head.filter(|_| request.method == "HEAD") {
                    reply.truncate(end + 4);
                }
                let _ = stream.write_all(&reply);
            });
        }
    });
    port
}
