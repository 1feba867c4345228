//! Accounts as limited as those of a managed service: no superuser, and its functions withheld.

use super::*;

each_server!(a_managed_account_can_do_all_the_work);

const WITHHELD: &str = "pg_control_system(), pg_control_checkpoint(), pg_walfile_name(pg_lsn),
    pg_current_wal_lsn(), pg_current_wal_flush_lsn(), pg_last_wal_replay_lsn(),
    pg_is_wal_replay_paused(), pg_get_replication_slots(), pg_stat_get_wal_senders()";

fn a_managed_account_can_do_all_the_work(engine: Engine) {
    let s = Sandbox::with_events(engine, 80);
    let (User { name, url, .. }, database) = (s.create_user(), &s.database);
    s.sql(&engine.pick(
        format!(
            "ALTER TABLE events OWNER TO {name}; GRANT CREATE ON SCHEMA public TO {name};
             REVOKE EXECUTE ON FUNCTION {WITHHELD} FROM PUBLIC"
        ),
        format!("GRANT ALL ON {database}.* TO {name}; GRANT PROCESS ON *.* TO {name}"),
        String::new(),
    ));
    s.connect_by(&url).batches_of(7).ebbtide("plan").exits(0);
    s.policy("where = 'id <= 20'").command("run").crash_at("committed@2").run().exits(137);
    s.lose_state();
    s.run();
    s.assert_each_event_once(80);
    s.ebbtide("restore old").exits(0);
    assert_eq!(s.count("events_restored"), 20);

    s.unset("policies.old.where").policy(INTO_HISTORY);
    s.command("run").crash_at("committed@2").run().exits(137);
    s.run();
    assert_eq!(s.ints("SELECT id FROM history ORDER BY id"), ids(21..=40));
    s.ebbtide("erase old --match id=21 --reason asked --yes").exits(0);
    assert_eq!(s.count("history"), 19);
    s.ebbtide("verify").exits(0);
}

#[test]
fn any_one_function_may_be_withheld() {
    for function in WITHHELD.split(',') {
        let s = Sandbox::with_events(Engine::Postgres, 4);
        let User { name, url, .. } = s.create_user();
        s.sql(&format!(
            "GRANT ALL ON events TO {name}; REVOKE EXECUTE ON FUNCTION {function} FROM PUBLIC"
        ));
        assert_eq!(s.connect_by(&url).run()["deleted"], 2, "{function}");
    }
}
