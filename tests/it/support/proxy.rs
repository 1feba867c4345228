//! A loopback TCP proxy that cuts, stalls, reroutes or rewrites the connections to a test's server.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread;
use std::time::Duration;

/// How a connection is cut, relative to the statement that triggers the cut.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cut {
    /// The server never gets the statement.
    Before,
    /// The client is disconnected, but its session on the server stays open. The server gets the
    /// statement late, at [`Proxy::resume`].
    During,
    /// The server runs the statement, and the answer is lost.
    After,
    /// The client gets a TCP reset, as when a server closes a connection without reading from it.
    Reset,
}

struct Rule {
    cut: Cut,
    text: String,
    matches_left: usize,
}

#[derive(Default)]
struct State {
    target_port: u16,
    rules: Vec<Rule>,
    rewrites: Vec<(String, String)>,
    counts: Vec<(String, usize)>,
    cuts: usize,
    stalled: bool,
    delaying_statement: bool,
    closed: bool,
    streams: Vec<TcpStream>,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

pub struct Proxy {
    pub port: u16,
    shared: Arc<Shared>,
}

impl Proxy {
    pub fn to(target_port: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Self { port: listener.local_addr().unwrap().port(), shared: Arc::default() };
        proxy.lead_to(target_port);
        let shared = proxy.shared.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                if shared.lock().closed {
                    return;
                }
                let target_port = shared.lock().target_port;
                if let Ok(server) = TcpStream::connect(("127.0.0.1", target_port)) {
                    Connection::start(&shared, client, server);
                }
            }
        });
        proxy
    }

    /// Sends new connections to this port, as a router does after a failover.
    pub fn lead_to(&self, target_port: u16) {
        self.shared.lock().target_port = target_port;
    }

    /// Replaces text in the statements sent to MySQL or MariaDB, which then answers as another
    /// product would.
    pub fn rewrite(&self, old: &str, new: &str) {
        self.shared.lock().rewrites.push((old.to_owned(), new.to_owned()));
    }

    /// Rewrites a URL to go through the proxy. TLS is off, so that the proxy can read statements.
    pub fn url(&self, direct: &str) -> String {
        let mut url = url::Url::parse(direct).unwrap();
        url.set_port(Some(self.port)).unwrap();
        let plain = if url.scheme() == "mysql" { "ssl-mode=disabled" } else { "sslmode=disable" };
        url.set_query(Some(plain));
        url.into()
    }

    /// Cuts the connection that sends the n-th further message containing the text (1 is the next).
    /// Matching is case-sensitive, and `COMMIT` does not match `COMMITTED`.
    pub fn cut(&self, cut: Cut, text: &str, nth: usize) {
        self.shared.lock().rules.push(Rule { cut, text: text.to_owned(), matches_left: nth });
    }

    /// How many messages have contained the text since the first call with that text.
    pub fn count(&self, text: &str) -> usize {
        let counts = &mut self.shared.lock().counts;
        let known = counts.iter().find(|(known, _)| known == text).map(|(_, count)| *count);
        counts.extend(known.is_none().then(|| (text.to_owned(), 0)));
        known.unwrap_or(0)
    }

    /// How many of the cuts have happened.
    pub fn cuts(&self) -> usize {
        self.shared.lock().cuts
    }

    /// Cuts every open connection now.
    pub fn cut_all(&self) {
        self.shared.lock().streams.drain(..).for_each(|stream| close(&stream));
    }

    /// Stops forwarding in both directions until [`Proxy::resume`]. Connections stay open.
    pub fn stall(&self) {
        self.shared.lock().stalled = true;
    }

    pub fn resume(&self) {
        let mut state = self.shared.lock();
        (state.stalled, state.delaying_statement) = (false, false);
        self.shared.changed.notify_all();
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.shared.lock().closed = true;
        self.cut_all();
        self.resume();
        // Wakes the listener thread, so that it sees `closed` and ends.
        let _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    fn wait_while(&self, blocked: impl FnMut(&mut State) -> bool) -> MutexGuard<'_, State> {
        self.changed.wait_while(self.lock(), blocked).unwrap()
    }
}

impl State {
    /// A statement's packet has three bytes of length, a number, the command 3, and the text.
    fn rewritten(&self, message: &[u8]) -> Option<Vec<u8>> {
        let (&[low, middle, high, 0, 3], text) = message.split_first_chunk()? else { return None };
        let is_whole = u32::from_le_bytes([low, middle, high, 0]) as usize == text.len() + 1;
        let text = std::str::from_utf8(text).ok().filter(|_| is_whole)?.to_owned();
        let text = self.rewrites.iter().fold(text, |text, (old, new)| text.replace(old, new));
        Some([&(text.len() as u32 + 1).to_le_bytes()[..], &[3], text.as_bytes()].concat())
    }

    fn cut_for(&mut self, message: &[u8]) -> Option<Cut> {
        for (text, count) in &mut self.counts {
            *count += usize::from(contains_text(message, text.as_bytes()));
        }
        let due = self.rules.iter_mut().position(|rule| {
            rule.matches_left -= usize::from(contains_text(message, rule.text.as_bytes()));
            rule.matches_left == 0
        })?;
        let cut = self.rules.remove(due).cut;
        self.cuts += 1;
        self.delaying_statement |= cut == Cut::During;
        Some(cut)
    }
}

fn contains_text(message: &[u8], text: &[u8]) -> bool {
    let is_letter = |byte: Option<&u8>| byte.is_some_and(u8::is_ascii_alphabetic);
    message.windows(text.len()).enumerate().any(|(at, window)| {
        window == text && !(is_letter(text.last()) && is_letter(message.get(at + text.len())))
    })
}

struct Connection {
    shared: Arc<Shared>,
    client: TcpStream,
    server: TcpStream,
    drop_response: AtomicBool,
    is_reset: AtomicBool,
}

impl Connection {
    fn start(shared: &Arc<Shared>, client: TcpStream, server: TcpStream) {
        for stream in [&client, &server] {
            let _ = stream.set_nodelay(true);
            shared.lock().streams.extend(stream.try_clone());
        }
        let (drop_response, is_reset) = Default::default();
        let connection = Arc::new(Connection {
            shared: shared.clone(),
            client,
            server,
            drop_response,
            is_reset,
        });
        for direction in [Connection::forward_requests, Connection::forward_responses] {
            let connection = connection.clone();
            thread::spawn(move || direction(&connection));
        }
    }

    fn forward_requests(&self) {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(length @ 1..) = (&self.client).read(&mut buffer) {
            let rewritten = self.shared.lock().rewritten(&buffer[..length]);
            let message = rewritten.as_deref().unwrap_or(&buffer[..length]);
            let cut = self.shared.wait_while(|state| state.stalled).cut_for(message);
            self.drop_response.fetch_or(cut.is_some(), Ordering::SeqCst);
            match cut {
                Some(Cut::Before) => break,
                Some(Cut::Reset) => {
                    let _ = socket2::SockRef::from(&self.client).set_linger(Some(Duration::ZERO));
                    self.is_reset.store(true, Ordering::SeqCst);
                    // The reset goes out when the last handle is dropped.
                    let port = self.client.peer_addr().ok();
                    self.shared.lock().streams.retain(|stream| stream.peer_addr().ok() != port);
                    break;
                }
                Some(Cut::During) => {
                    close(&self.client);
                    drop(self.shared.wait_while(|state| state.delaying_statement));
                    // `forward_responses` closes the connection when the server answers.
                    let _ = (&self.server).write_all(message);
                    return;
                }
                Some(Cut::After) | None => {}
            }
            if (&self.server).write_all(message).is_err() {
                break;
            }
        }
        close(&self.server);
    }

    fn forward_responses(&self) {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(length @ 1..) = (&self.server).read(&mut buffer) {
            drop(self.shared.wait_while(|state| state.stalled));
            if self.drop_response.load(Ordering::SeqCst)
                || (&self.client).write_all(&buffer[..length]).is_err()
            {
                break;
            }
        }
        if !self.is_reset.load(Ordering::SeqCst) {
            close(&self.client);
        }
        close(&self.server);
    }
}

fn close(stream: &TcpStream) {
    let _ = stream.shutdown(Shutdown::Both);
}
