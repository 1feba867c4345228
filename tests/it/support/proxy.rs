//! A loopback TCP proxy that cuts or stalls the connections to a test's server.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread;
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cut {
    /// The server never gets the statement.
    Before,
    /// The client is cut off, but its session lives on, and gets the statement at [`Proxy::resume`].
    During,
    /// The server runs the statement, and the answer is lost.
    After,
    /// The client's connection is reset, as by a server that closed it with the request unread.
    Reset,
}

struct Rule {
    cut: Cut,
    text: String,
    matches_left: usize,
}

#[derive(Default)]
struct State {
    rules: Vec<Rule>,
    counts: Vec<(String, usize)>,
    cuts: usize,
    stalled: bool,
    withholding: bool,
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
        let shared = proxy.shared.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                if shared.lock().closed {
                    return;
                }
                if let Ok(server) = TcpStream::connect(("127.0.0.1", target_port)) {
                    Link::start(&shared, client, server);
                }
            }
        });
        proxy
    }

    /// The same database through the proxy, without TLS, which would hide the statements.
    pub fn url(&self, direct: &str) -> String {
        let mut url = url::Url::parse(direct).unwrap();
        url.set_port(Some(self.port)).unwrap();
        let plain = if url.scheme() == "mysql" { "ssl-mode=disabled" } else { "sslmode=disable" };
        url.set_query(Some(plain));
        url.into()
    }

    /// Cuts one connection at the n-th message from now, counting from 1, that holds the text.
    /// Letter case counts, and `COMMIT` does not match `COMMITTED`.
    pub fn cut(&self, cut: Cut, text: &str, nth: usize) {
        self.shared.lock().rules.push(Rule { cut, text: text.to_owned(), matches_left: nth });
    }

    /// Starts to count the messages that hold the text, and returns the count so far.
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

    /// Passes nothing on, and keeps the connections open.
    pub fn stall(&self) {
        self.shared.lock().stalled = true;
    }

    pub fn resume(&self) {
        let mut state = self.shared.lock();
        (state.stalled, state.withholding) = (false, false);
        self.shared.changed.notify_all();
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.shared.lock().closed = true;
        self.cut_all();
        self.resume();
        // Wakes the thread that accepts.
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
    fn cut_for(&mut self, message: &[u8]) -> Option<Cut> {
        for (text, count) in &mut self.counts {
            *count += usize::from(holds(message, text.as_bytes()));
        }
        let due = self.rules.iter_mut().position(|rule| {
            rule.matches_left -= usize::from(holds(message, rule.text.as_bytes()));
            rule.matches_left == 0
        })?;
        let cut = self.rules.remove(due).cut;
        self.cuts += 1;
        self.withholding |= cut == Cut::During;
        Some(cut)
    }
}

fn holds(message: &[u8], text: &[u8]) -> bool {
    let is_letter = |byte: Option<&u8>| byte.is_some_and(u8::is_ascii_alphabetic);
    message.windows(text.len()).enumerate().any(|(at, window)| {
        window == text && !(is_letter(text.last()) && is_letter(message.get(at + text.len())))
    })
}

struct Link {
    shared: Arc<Shared>,
    client: TcpStream,
    server: TcpStream,
    lose_answer: AtomicBool,
    is_reset: AtomicBool,
}

impl Link {
    fn start(shared: &Arc<Shared>, client: TcpStream, server: TcpStream) {
        for stream in [&client, &server] {
            let _ = stream.set_nodelay(true);
            shared.lock().streams.extend(stream.try_clone());
        }
        let (lose_answer, is_reset) = Default::default();
        let link = Arc::new(Link { shared: shared.clone(), client, server, lose_answer, is_reset });
        for direction in [Link::carry_requests, Link::carry_answers] {
            let link = link.clone();
            thread::spawn(move || direction(&link));
        }
    }

    fn carry_requests(&self) {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(length @ 1..) = (&self.client).read(&mut buffer) {
            let message = &buffer[..length];
            let cut = self.shared.wait_while(|state| state.stalled).cut_for(message);
            self.lose_answer.fetch_or(cut.is_some(), Ordering::SeqCst);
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
                    drop(self.shared.wait_while(|state| state.withholding));
                    // The answer ends the link.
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

    fn carry_answers(&self) {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(length @ 1..) = (&self.server).read(&mut buffer) {
            drop(self.shared.wait_while(|state| state.stalled));
            if self.lose_answer.load(Ordering::SeqCst)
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
