//! Listed replicas. Starting a pair of servers is slow, so one pair goes through every state.

use super::{batches, finish, sizes, start, status, wait_for_signal};
use crate::support::{
    Engine, Process, Proxy, Sandbox, Server, Session, each_server, on_engines, wait_until,
};

each_server!(a_replica_is_followed_through_every_state);
on_engines!([mysql, mariadb]: a_replica_that_uses_gtids_is_followed);

fn a_replica_is_followed_through_every_state(engine: Engine) {
    let pair =
        Pair::new(engine, &["log_slave_updates=ON"][..usize::from(engine == Engine::Mariadb)]);
    pair.an_idle_primary_shows_no_lag();
    pair.lag_shrinks_the_batch_and_then_pauses_the_run();
    pair.the_replicas_of_an_into_database_are_followed();
    if engine.speaks_mysql() {
        pair.a_replica_of_a_replica_is_followed_and_one_left_out_is_named();
    }
    pair.a_replica_that_cannot_be_read_pauses_the_run();
    pair.a_stopped_replica_pauses_the_run();
    pair.a_server_that_does_not_follow_the_primary_is_refused();
}

fn a_replica_that_uses_gtids_is_followed(engine: Engine) {
    let pair = Pair::new(engine, &["--gtid"]);
    pair.an_idle_primary_shows_no_lag();
    pair.lag_shrinks_the_batch_and_then_pauses_the_run();
}

#[test]
fn a_slow_replica_sets_the_rate_and_is_never_left_idle() {
    let pair = Pair::new(Engine::Mariadb, &["slave_run_triggers_for_rbr=YES"]);
    let sandbox = pair.sandbox(10_000);
    let replica = Session::new(&pair.replica.url(&sandbox.database));
    replica
        .sql("CREATE TRIGGER slow BEFORE DELETE ON events FOR EACH ROW SET @slept = SLEEP(0.001)");
    let output = start(sandbox.throttle("max_lag = '3s'")).wait().exits(0);
    let summary = output.json();
    assert_eq!(summary["deleted"], 5_000);
    assert!((500..3_000).contains(&summary["peak_lag_ms"].as_u64().unwrap()), "{summary}");
    assert!(summary["throttled_ms"]["lag"].as_u64().unwrap() > 1_000, "{summary}");
    assert!(!output.mentions("paused"));
    // Once the rate has caught up with it, a replica that is behind at every commit is never idle.
    let lags: Vec<_> =
        batches(&output.stderr).iter().map(|batch| batch["lag_ms"].as_u64()).collect();
    assert!(lags.iter().skip_while(|lag| **lag < Some(750)).all(|lag| *lag > Some(0)), "{lags:?}");
}

struct Pair {
    engine: Engine,
    primary: Server,
    replica: Server,
}

impl Pair {
    fn new(engine: Engine, options: &[&str]) -> Self {
        let primary = Server::private(engine, options);
        Self { engine, replica: primary.replica(options), primary }
    }

    /// A purge with the replica listed, once that has the table.
    fn sandbox(&self, rows: u64) -> Sandbox {
        let sandbox = Sandbox::on(&self.primary);
        sandbox.load_events(rows);
        sandbox.sql("CREATE TABLE loaded (id integer PRIMARY KEY)");
        let url = self.replica.url(&sandbox.database);
        wait_until("the replica has the table", || {
            Session::new(&url).try_sql("SELECT * FROM loaded").is_ok()
        });
        list(sandbox.policy("action = 'purge'"), &url);
        sandbox
    }

    fn an_idle_primary_shows_no_lag(&self) {
        let sandbox = self.sandbox(200);
        sandbox
            .ebbtide("plan")
            .exits(0)
            .says("lag is watched on")
            .says(&self.replica.port.to_string());
        sandbox.ebbtide("pause").exits(0);
        sandbox.sql(self.engine.pick("SELECT pg_switch_wal()", "FLUSH BINARY LOGS", ""));
        let mut run = start(sandbox.throttle("max_lag = '500ms'"));
        wait_for_signal(&sandbox, &mut run, "operator", true);
        // Each order takes the runner a poll to see, so the primary is idle for over `max_lag`.
        for _ in 0..3 {
            sandbox.ebbtide("pause").exits(0).says("Acknowledged");
        }
        run.wait_until("lag is nil", || status(&sandbox)["progress"]["lag_ms"] == 0);
        sandbox.ebbtide("resume").exits(0);
        assert_eq!(run.wait().exits(0).json()["deleted"], 100);
    }

    fn lag_shrinks_the_batch_and_then_pauses_the_run(&self) {
        let sandbox = self.sandbox(20_000);
        let mut run = start(sandbox.throttle("max_rows_per_second = 500"));
        run.wait_until("batches have grown", || status(&sandbox)["progress"]["batch_size"] == 100);

        // The replica's threads go on running, and apply nothing.
        let blocker = Session::new(&self.replica.url(&sandbox.database));
        if self.engine == Engine::Postgres {
            blocker.sql("BEGIN; SELECT * FROM loaded");
            sandbox.sql("TRUNCATE loaded");
        } else {
            blocker.sql("LOCK TABLES events READ");
        }
        wait_for_pause(&sandbox, &mut run, "max_lag is 1s");
        let (left, done) = (sandbox.count("events"), sizes(&run.stderr()).len());
        run.wait_until("lag grows", || {
            status(&sandbox)["progress"]["lag_ms"].as_u64() > Some(2_500)
        });
        assert_eq!(sandbox.count("events"), left);

        drop(blocker);
        run.wait_for_log("resumed after");
        run.wait_until("it goes on", || sandbox.count("events") < left);
        sandbox.ebbtide("throttle --max-rows-per-second 1000000").exits(0);
        let output = run.wait().exits(0);
        assert!(output.json()["peak_lag_ms"].as_u64() > Some(2_500));
        let sizes = sizes(&output.stderr);
        assert!(sizes[done] <= 50, "{done} of {sizes:?}");
    }

    fn the_replicas_of_an_into_database_are_followed(&self) {
        let (source, history) = (Sandbox::with_events(self.engine, 4_000), self.sandbox(2));
        let replica = self.replica.url(&history.database);
        source.configure(&format!(
            "[databases.far]\nurl = '{}'\nreplicas = ['{replica}']",
            history.url
        ));
        source.policy("into = { database = 'far', table = 'history' }\nwaive = ['durability']");
        source
            .ebbtide("plan")
            .exits(0)
            .says("lag is watched on")
            .says(&self.replica.port.to_string());
        let blocker = self.block(&history, &replica);
        let mut run = start(&source);
        wait_for_pause(&source, &mut run, "max_lag is 1s");
        assert_eq!(source.count("events"), 4_000);
        drop(blocker);
        assert_eq!(run.wait().exits(0).json()["deleted"], 2_000);
        assert_eq!(history.count("history"), 2_000);
    }

    fn a_replica_of_a_replica_is_followed_and_one_left_out_is_named(&self) {
        let (last, sandbox) = (self.replica.replica(&[]), self.sandbox(20));
        let (between, url) = (self.replica.url(&sandbox.database), last.url(&sandbox.database));
        assert!(!sandbox.ebbtide("plan").exits(0).mentions("leaves out"));
        sandbox.unset("databases.main.replicas").ebbtide("plan").exits(0).says("leaves out 1");
        wait_until("it has the table", || {
            Session::new(&url).try_sql("SELECT * FROM loaded").is_ok()
        });
        list(&sandbox, &url);
        sandbox.ebbtide("plan").exits(2).says("list the server between them too");
        sandbox.configure(&format!("databases.main.replicas = ['{url}', '{between}']"));
        let blocker = self.block(&sandbox, &url);
        let mut run = start(&sandbox);
        wait_for_pause(&sandbox, &mut run, &format!(":{}", last.port));
        assert_eq!(sandbox.count("events"), 20);
        drop(blocker);
        assert_eq!(run.wait().exits(0).json()["deleted"], 10);
    }

    /// Keeps a replica from applying a change, for as long as the session lasts.
    fn block(&self, sandbox: &Sandbox, replica: &str) -> Session {
        let blocker = Session::new(replica);
        blocker.sql(self.engine.pick("BEGIN; SELECT * FROM loaded", "LOCK TABLES loaded READ", ""));
        sandbox.sql("TRUNCATE loaded");
        blocker
    }

    fn a_replica_that_cannot_be_read_pauses_the_run(&self) {
        let sandbox = self.sandbox(4_000);
        let proxy = Proxy::to(self.replica.port);
        list(&sandbox, &proxy.url(&self.replica.url(&sandbox.database)));
        let mut run = start(sandbox.throttle("max_rows_per_second = 20"));
        run.wait_for_log("\"size\"");
        proxy.stall();
        wait_for_pause(&sandbox, &mut run, &proxy.port.to_string());
        assert_eq!(run.terminate().exits(3).json()["reason"], "signal");

        let mut run = start(&sandbox);
        run.wait_for_log("no answer within");
        proxy.resume();
        run.wait_for_log("resumed after");
        finish(&sandbox, run);

        if self.engine.speaks_mysql() {
            let (sandbox, user) = (self.sandbox(20), sandbox.create_user());
            sandbox.sql(&format!("GRANT SELECT ON {}.* TO {}", sandbox.database, user.name));
            let url = user
                .url
                .replace(&format!(":{}/", self.primary.port), &format!(":{}/", self.replica.port));
            let url = format!("{}/{}", url.rsplit_once('/').unwrap().0, sandbox.database);
            wait_until("the replica has the grant", || Session::new(&url).try_sql("DO 1").is_ok());
            list(sandbox.throttle("max_pause = '300ms'"), &url);
            let grant =
                if self.engine == Engine::Mysql { "REPLICATION CLIENT" } else { "SLAVE MONITOR" };
            sandbox.ebbtide("plan").exits(0).says(&format!("{grant} ON *.* TO"));
            sandbox.ebbtide("run").exits(5).says(grant);
        }
    }

    fn a_stopped_replica_pauses_the_run(&self) {
        let sandbox = self.sandbox(20);
        let is_held = |cause: &str| {
            let output = sandbox.throttle("max_pause = '300ms'").ebbtide("run --json").exits(5);
            assert_eq!(output.json()["reason"], "max_pause");
            output.says(cause).says(&self.replica.port.to_string());
        };
        let admin = self.replica.admin();
        if self.engine == Engine::Postgres {
            admin.sql("SELECT pg_wal_replay_pause()");
            is_held("paused its replay");
            admin.sql("SELECT pg_wal_replay_resume()");
            admin.sql("ALTER SYSTEM SET primary_conninfo = ''");
            admin.sql("SELECT pg_reload_conf()");
            wait_until("the receiver ends", || admin.count("pg_stat_wal_receiver") == 0);
            is_held("not receiving");
        } else {
            admin.sql("STOP REPLICA IO_THREAD");
            is_held("stopped receiving");
            admin.sql("STOP REPLICA SQL_THREAD");
            is_held("stopped applying");
        }
        self.replica.kill();
        is_held("cannot connect");
        let output =
            sandbox.throttle("max_pause = '1h'").ebbtide("run --json --for 500ms").exits(3);
        assert_eq!(output.json()["reason"], "time_limit");
        assert_eq!(sandbox.count("events"), 20);

        self.replica.start();
        if self.engine == Engine::Postgres {
            self.replica.admin().sql(&format!(
                "ALTER SYSTEM SET primary_conninfo = '{}'",
                self.primary.url("postgres").split('?').next().unwrap()
            ));
            self.replica.admin().sql("SELECT pg_reload_conf()");
        }
        assert_eq!(sandbox.run()["deleted"], 10);
    }

    fn a_server_that_does_not_follow_the_primary_is_refused(&self) {
        let other = Sandbox::with_events(self.engine, 20);
        let anywhere = self.engine.pick("postgres", "mysql", "");
        for (server, cause) in
            [(&self.replica, "follows another primary"), (&self.primary, "not a replica")]
        {
            list(&other, &server.url(anywhere));
            other.ebbtide("plan").exits(2).says(cause);
            other.ebbtide("run").exits(2).says(cause).says(&server.port.to_string());
        }
        assert_eq!(other.count("events"), 20);
    }
}

fn list(sandbox: &Sandbox, replica: &str) {
    sandbox.configure(&format!("databases.main.replicas = ['{replica}']"));
}

/// A reading may go stale first, which pauses the run before the cause is known.
fn wait_for_pause(sandbox: &Sandbox, run: &mut Process, cause: &str) {
    run.wait_until(&format!("lag pauses the run with {cause}"), || {
        let progress = status(sandbox)["progress"].take();
        (&progress["signal"], &progress["paused"]) == (&"lag".into(), &true.into())
            && progress["limit"].as_str().unwrap().contains(cause)
    });
}
