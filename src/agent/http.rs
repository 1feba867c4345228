//! `/metrics` and `/healthz`. Neither reaches a database or the archive.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use tokio::io::{DuplexStream, copy_bidirectional, duplex};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::Meters;
use crate::model::error::{Context, Kind, Result};

const MAX_CLIENTS: usize = 32;
const LONGEST_VISIT: Duration = Duration::from_secs(10);

/// Stops listening when dropped.
pub struct Listener {
    pub address: SocketAddr,
    _serving: DropGuard,
}

pub async fn listen(address: SocketAddr, meters: Arc<Meters>) -> Result<Listener> {
    let activity = format!("cannot listen on {address}");
    let socket = TcpListener::bind(address).await.or_kind(Kind::Refused, &activity)?;
    let bound = socket.local_addr().or_kind(Kind::Refused, &activity)?;
    tracing::info!("serving /metrics and /healthz at http://{bound}");
    let routes = Router::new().route("/metrics", get(metrics)).route("/healthz", get(health));
    let stop = CancellationToken::new();
    let server =
        axum::serve(Bounded { socket, clients: JoinSet::new() }, routes.with_state(meters));
    tokio::spawn(server.with_graceful_shutdown(stop.clone().cancelled_owned()).into_future());
    Ok(Listener { address, _serving: stop.drop_guard() })
}

async fn metrics(State(meters): State<Arc<Meters>>) -> impl IntoResponse {
    let text = meters.render().map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.message));
    let format = (header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8");
    text.map(|text| ([format, (header::CONNECTION, "close")], text))
}

async fn health(State(meters): State<Arc<Meters>>) -> impl IntoResponse {
    match meters.is_scheduling() {
        true => (StatusCode::OK, "ok\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "not scheduling\n"),
    }
}

/// Keeps idle clients from using up the file descriptors that runs need.
struct Bounded {
    socket: TcpListener,
    clients: JoinSet<()>,
}

impl axum::serve::Listener for Bounded {
    type Io = DuplexStream;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (DuplexStream, SocketAddr) {
        loop {
            let (mut client, address) = axum::serve::Listener::accept(&mut self.socket).await;
            while self.clients.try_join_next().is_some() {}
            if self.clients.len() < MAX_CLIENTS {
                let (mut outer, inner) = duplex(1 << 16);
                self.clients.spawn(async move {
                    let visit = copy_bidirectional(&mut client, &mut outer);
                    // How a client leaves is its own affair.
                    let _ = tokio::time::timeout(LONGEST_VISIT, visit).await;
                });
                return (inner, address);
            }
        }
    }

    fn local_addr(&self) -> std::io::Result<SocketAddr> {
        self.socket.local_addr()
    }
}
