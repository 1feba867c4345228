//! SIGTERM and Ctrl-C.

use std::task::Poll;

use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

/// The first signal cancels the token. A second Ctrl-C exits at once, as safely as a crash.
pub fn on_termination() -> CancellationToken {
    let stop = CancellationToken::new();
    let (Ok(mut terminate), Ok(mut interrupt)) =
        (signal(SignalKind::terminate()), signal(SignalKind::interrupt()))
    else {
        return stop;
    };
    let token = stop.clone();
    tokio::spawn(async move {
        loop {
            let is_ctrl_c = tokio::select! {
                _ = terminate.recv() => false,
                _ = interrupt.recv() => true,
            };
            // Supervisors send SIGTERM to a process and to its group, so only Ctrl-C counts twice.
            if token.is_cancelled() && is_ctrl_c {
                std::process::exit(3);
            }
            tracing::info!("finishing the batch and sealing");
            token.cancel();
        }
    });
    stop
}

/// Resolves at SIGTERM, Ctrl-C or a hang-up, for a command that has nothing to finish first.
pub fn ended() -> impl Future<Output = ()> + Send {
    let kinds = [SignalKind::terminate(), SignalKind::interrupt(), SignalKind::hangup()];
    let mut signals: Vec<_> = kinds.into_iter().filter_map(|kind| signal(kind).ok()).collect();
    std::future::poll_fn(move |context| {
        match signals.iter_mut().any(|signal| signal.poll_recv(context).is_ready()) {
            true => Poll::Ready(()),
            false => Poll::Pending,
        }
    })
}
