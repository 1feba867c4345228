//! Galera (MariaDB) and Group Replication (MySQL), each on three real nodes. `tests/slow` runs these.

use std::collections::BTreeSet;

use super::*;
use crate::runs::crashes::{STEPS, kill_at_random};

macro_rules! each_cluster {
    ($($test:ident),+ $(,)?) => {
        $(mod $test {
            #[test]
            #[ignore = "run by tests/slow"]
            fn galera() {
                super::$test(super::Cluster::start(super::Engine::Mariadb));
            }

            #[test]
            #[ignore = "run by tests/slow"]
            fn mysql_group() {
                super::$test(super::Cluster::start(super::Engine::Mysql));
            }
        })+
    };
}

each_cluster!(
    kills_leave_each_row_in_one_place,
    a_slow_node_pauses_the_run,
    a_run_outlives_a_change_of_primary,
    two_runners_on_different_nodes_take_turns,
);

struct Cluster {
    nodes: [Server; 3],
    is_group: bool,
}

impl Cluster {
    fn start(engine: Engine) -> Self {
        let options = [one_node::cluster_option(engine)];
        let first = Server::private(engine, &options);
        let (second, third) = (first.node(&options), first.node(&options));
        Self { nodes: [first, second, third], is_group: engine == Engine::Mysql }
    }

    fn with_events(&self, node: usize, rows: u64) -> Sandbox {
        let s = Sandbox::on(&self.nodes[node]);
        s.load_events(rows);
        s
    }

    fn url(&self, node: usize, s: &Sandbox) -> String {
        self.nodes[node].url(&s.database)
    }

    /// A session that sees all that the cluster has committed.
    fn session(&self, node: usize, s: &Sandbox) -> Session {
        let session = self.nodes[node].admin();
        let setting = if self.is_group {
            "group_replication_consistency = 'BEFORE'"
        } else {
            "wsrep_sync_wait = 15"
        };
        session.sql(&format!("SET {setting}; SELECT count(*) FROM mysql.db; USE {}", s.database));
        session
    }

    fn list_nodes(&self, s: &Sandbox) {
        let urls: Vec<_> = (0..3).map(|node| self.url(node, s)).collect();
        s.configure(&format!("databases.main.replicas = {urls:?}"));
    }

    /// Asserts that the node has the upper half of the events, and that the rest is archived.
    #[track_caller]
    fn assert_none_lost(&self, node: usize, s: &Sandbox, rows: i64) {
        let session = self.session(node, s);
        assert_eq!(session.ints("SELECT id FROM events ORDER BY id"), ids(rows / 2 + 1..=rows));
        let mut archived = BTreeSet::from_iter(s.archived("main/events", "id"));
        if archived.is_empty() {
            archived.extend(session.ints("SELECT id FROM history"));
        }
        assert_eq!(Vec::from_iter(archived), ids(1..=rows / 2));
        s.ebbtide("verify").exits(0);
    }

    /// Waits until one of these nodes takes writes, and says which.
    fn await_writer(&self, among: [usize; 2]) -> usize {
        let takes_writes = |node: &usize| {
            let session = self.nodes[*node].admin();
            let size = "SHOW STATUS LIKE 'wsrep_cluster_size'";
            session.int("SELECT @@read_only") == 0
                && (self.is_group || session.rows(size)[0][1] == "2")
        };
        wait_for("a new primary", || among.into_iter().find(takes_writes))
    }
}

fn kills_leave_each_row_in_one_place(cluster: Cluster) {
    let s = cluster.with_events(0, 3_000);
    cluster.list_nodes(&s);
    for (index, step) in STEPS.into_iter().enumerate() {
        s.throttle(&format!("max_batch = {}", 7 + index));
        s.command("run").crash_at(step).run().exits(137);
        if index % 2 == 0 {
            s.lose_state();
        }
    }
    kill_at_random(&s, 10, || ());
    s.run();
    s.assert_each_event_once(3_000);
    (0..3).for_each(|node| cluster.assert_none_lost(node, &s, 3_000));

    let s = cluster.with_events(0, 2_000);
    kill_at_random(s.policy(INTO_HISTORY), 8, || ());
    s.run();
    assert_moved(&s, 2_000);
    (1..3).for_each(|node| cluster.assert_none_lost(node, &s, 2_000));
}

fn a_slow_node_pauses_the_run(cluster: Cluster) {
    // The third node applies nothing behind a write to `noise`, which is locked there.
    let stalled = |s: &Sandbox| {
        s.sql("CREATE TABLE noise (id INT AUTO_INCREMENT PRIMARY KEY)");
        let lock = cluster.session(2, s);
        lock.sql(if cluster.is_group {
            "LOCK TABLES noise READ"
        } else {
            "LOCK TABLES noise WRITE"
        });
        s.sql("INSERT INTO noise VALUES ()");
        lock
    };
    let assert_pauses = |s: &Sandbox, lock: Session, signal: &str, words: &str| {
        let mut run = s.command("run").spawn();
        let limit = wait_for_pause(s, &mut run, signal);
        assert!(limit.contains(words), "{limit}");
        assert!(s.count("events") > 300);
        drop(lock);
        s.ebbtide("throttle --max-rows-per-second 100000 --max-batch 100").exits(0);
        run.wait().exits(0);
        cluster.assert_none_lost(2, s, 600);
    };
    let third = cluster.nodes[2].port;

    let s = cluster.with_events(0, 600);
    cluster.list_nodes(&s);
    s.ebbtide("plan").exits(0).says("lag is watched on").says("flow control is watched");
    assert_pauses(
        s.throttle("max_flow_control = 'off'"),
        stalled(&s),
        "lag",
        &format!(":{third}/"),
    );

    if cluster.is_group {
        let s = cluster.with_events(0, 600);
        s.throttle("max_rows_per_second = 5");
        assert_pauses(&s, stalled(&s), "lag", &format!("member 127.0.0.1:{third}"));
    }

    // Here it is the run's own batches that fill the queue, under the default limit.
    let s = cluster.with_events(0, 600);
    match cluster.is_group {
        true => s.sql("SET GLOBAL group_replication_flow_control_applier_threshold = 50"),
        false => {
            cluster.nodes[2].admin().sql("SET GLOBAL wsrep_provider_options = 'gcs.fc_limit=2'")
        }
    };
    s.batches_of(1).throttle("max_lag = '1h'\nmax_rows_per_second = 10");
    assert_pauses(&s, stalled(&s), "flow_control", "max_flow_control is 10%");
}

fn a_run_outlives_a_change_of_primary(cluster: Cluster) {
    let router = Proxy::to(cluster.nodes[0].port);
    let start = |node: usize, policy: &str, step: &str| {
        let s = cluster.with_events(node, 200);
        s.connect_by(&router.url(&s.url)).policy(policy).batches_of(10);
        let mut run = s.command("run --json").hold_at(step).hold_at("before-recount").spawn();
        run.wait_at(step);
        (s, run)
    };
    let finish = |mut run: Process| {
        run.wait_at("before-recount");
        run.release("before-recount");
        run.wait().exits(0).json()
    };

    // A planned change leaves the old sessions open in a group, and the router follows late.
    let (s, mut run) = start(0, "", "before-batch@3");
    if cluster.is_group {
        let next = cluster.nodes[1].admin().text("SELECT @@server_uuid");
        s.rows(&format!("SELECT group_replication_set_as_primary('{next}')"));
        run.release("before-batch@3");
        run.wait_for_log("no longer a primary");
        router.lead_to(cluster.nodes[1].port);
    } else {
        router.lead_to(cluster.nodes[1].port);
        router.cut_all();
        run.release("before-batch@3");
    }
    run.wait_at("before-recount");
    let others = "information_schema.processlist WHERE db = DATABASE() AND user = 'admin' AND id <> CONNECTION_ID()";
    run.wait_until("the throttle has left the old primary too", || s.count(others) == 0);
    assert_eq!(finish(run)["deleted"], 100);
    cluster.assert_none_lost(0, &s, 200);
    s.assert_each_event_once(200);

    // A node that is cut off cannot say what became of a commit.
    if !cluster.is_group {
        let (s, mut run) = start(1, "", "before-commit@3");
        let isolate =
            |to| s.sql(&format!("SET GLOBAL wsrep_provider_options = 'gmcast.isolate={to}'"));
        isolate(1);
        run.release("before-commit@3");
        run.wait_for_log("trying again");
        isolate(0);
        finish(run);
        cluster.assert_none_lost(1, &s, 200);
        s.assert_each_event_once(200);
    }

    // The primary dies inside a batch, with the history table on it too.
    let (s, run) = start(1, INTO_HISTORY, "before-commit@3");
    cluster.nodes[1].kill();
    let next = cluster.await_writer([0, 2]);
    router.lead_to(cluster.nodes[next].port);
    run.release("before-commit@3");
    finish(run);
    cluster.assert_none_lost(next, &s, 200);
}

fn two_runners_on_different_nodes_take_turns(cluster: Cluster) {
    let two_files = || {
        let s = cluster.with_events(0, 200);
        s.batches_of(10).connect_by(&cluster.url(1, &s)).configure("state = 'other-state'");
        s.write("other.toml", s.read("ebbtide.toml"));
        s.connect_by(&s.url).configure("state = 'state'");
        drop(cluster.session(1, &s));
        s
    };
    let (s, step) = (two_files(), "before-batch@3");
    if cluster.is_group {
        s.ebbtide("run -c other.toml").exits(2).says("is a replica");
        s.rows("SELECT group_replication_switch_to_multi_primary_mode()");
    }
    s.ebbtide("plan").exits(0).says("one of several primaries");
    let first = held_at(&s, step);
    s.ebbtide("run -c other.toml").exits(2).says("open on another node");
    first.release(step);
    assert_eq!(first.wait().exits(0).json()["deleted"], 100);
    s.assert_each_event_once(200);

    // Both have their node's lock before either has written. The log lets only one go on.
    let s = two_files();
    let mut late = s.command("run -c other.toml --json").hold_at("settled").spawn();
    late.wait_at("settled");
    let first = held_at(&s, step);
    late.release("settled");
    late.wait_for_log("open on another node");
    first.release(step);
    assert_eq!(first.wait().exits(0).json()["deleted"], 100);
    assert_eq!(late.wait().exits(0).json()["deleted"], 0);
    s.assert_each_event_once(200);

    // A runner dies together with its node.
    let s = two_files();
    s.command("run").crash_at("committed@3").run().exits(137);
    cluster.nodes[0].stop();
    s.connect_by(&cluster.url(1, &s)).ebbtide("run").exits(2).says("waive = [\"cluster\"]");
    s.policy("waive = ['cluster']").run();
    cluster.assert_none_lost(1, &s, 200);
}
