//! Listed replicas of MySQL and MariaDB that follow another listed replica.

use futures_util::future::join_all;

use super::connection::MonitorConnection;
use crate::db::driver::{FOLLOWS_ANOTHER, Following, Upstream};
use crate::model::error::Result;
use crate::model::health::{Relay, Signal};

/// Numbers are positions among the listed replicas.
struct Hop {
    replica: usize,
    between: usize,
    upstream: Upstream,
    relay: Relay,
}

/// Each hop comes after that of the server between.
#[derive(Default)]
pub struct Relays(Vec<Hop>);

impl Relays {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// How far each replica has followed the primary, directly or through others.
    pub async fn following(
        &mut self,
        lines: &[&MonitorConnection],
        primary: &Upstream,
    ) -> Vec<Result<Following>> {
        let upstream =
            |at| self.0.iter().find(|it| it.replica == at).map_or(primary, |it| &it.upstream);
        let questions = lines.iter().enumerate().map(|(at, line)| ask(line, upstream(at).clone()));
        let mut answers = join_all(questions).await;
        while primary.engine.speaks_mysql() && self.find_hop(lines, &mut answers).await {}
        for hop in &mut self.0 {
            let head = lines[hop.between].ask(Signal::Lag, |it| Box::pin(it.log_head())).await;
            answers[hop.replica] = match (&answers[hop.replica], &answers[hop.between], head) {
                (Ok(Following::At(at)), _, Ok(head)) if at.log > head.end => Ok(FOLLOWS_ANOTHER),
                (Ok(Following::At(at)), between, Ok(head)) => {
                    if let Ok(Following::At(applied)) = between {
                        hop.relay.note(head.position, applied.clone());
                    }
                    Ok(Following::At(hop.relay.translate(at)))
                }
                (_, _, Err(error)) => Err(error.during("cannot read the server that it follows")),
                _ => continue,
            };
        }
        answers
    }

    /// Looks for a foreign replica that follows one which is not. Says whether it found one.
    async fn find_hop(
        &mut self,
        lines: &[&MonitorConnection],
        answers: &mut [Result<Following>],
    ) -> bool {
        let (foreign, others): (Vec<usize>, Vec<usize>) =
            (0..lines.len()).partition(|at| matches!(answers[*at], Ok(Following::Foreign(_))));
        for replica in foreign.into_iter().filter(|at| self.0.iter().all(|it| it.replica != *at)) {
            for &between in &others {
                let answer = match identify(lines[between]).await {
                    Ok(upstream) => {
                        ask(lines[replica], upstream.clone()).await.map(|it| (it, upstream))
                    }
                    Err(error) => Err(error.during("cannot read a server that it may follow")),
                };
                match answer {
                    Ok((Following::Foreign(_), _)) => {}
                    Ok((following, upstream)) => {
                        answers[replica] = Ok(following);
                        self.0.push(Hop { replica, between, upstream, relay: Relay::default() });
                        return true;
                    }
                    Err(error) => answers[replica] = Err(error),
                }
            }
        }
        false
    }
}

pub async fn identify(line: &MonitorConnection) -> Result<Upstream> {
    line.ask(Signal::Lag, |driver| Box::pin(driver.upstream())).await
}

async fn ask(line: &MonitorConnection, upstream: Upstream) -> Result<Following> {
    line.ask(Signal::Lag, move |it| Box::pin(async move { it.following(&upstream).await })).await
}
