//! SIGTERM and Ctrl-C.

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
