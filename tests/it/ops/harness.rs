//! Other tests trust the harness to cause the faults that it names.

use crate::support::{Cut, Engine, Proxy, Sandbox, Session, each_engine, on_engines, wait_until};

each_engine!(half_of_the_reference_table_has_expired);
fn half_of_the_reference_table_has_expired(engine: Engine) {
    let sandbox = Sandbox::with_events(engine, 200);
    let cutoff = engine.pick(
        "now() - interval '90 days'",
        "now() - interval 90 day",
        "date('now', '-90 days')",
    );
    let sql =
        format!("SELECT count(*), max(id), max(NULL) FROM events WHERE created_at < {cutoff}");
    assert_eq!(sandbox.rows(&sql), [["100", "100", "NULL"]]);
    sandbox.assert_each_event_once(200);
}

on_engines!([postgres, mariadb]: the_proxy_cuts_where_it_is_told);
fn the_proxy_cuts_where_it_is_told(engine: Engine) {
    let sandbox = Sandbox::new(engine);
    sandbox.sql("CREATE TABLE t (id int)");
    let proxy = Proxy::to(sandbox.server().port);
    for (id, cut) in [Cut::Before, Cut::After, Cut::During].into_iter().enumerate() {
        let session = Session::new(&proxy.url(&sandbox.url));
        proxy.cut(cut, "COMMIT", 1);
        session.sql(&format!("BEGIN; INSERT INTO t VALUES ({id}) /* COMMITTED */"));
        assert!(session.try_sql("COMMIT").is_err());
    }
    assert_eq!(proxy.cuts(), 3);
    assert_eq!(sandbox.ints("SELECT id FROM t"), [1]);
    proxy.resume();
    wait_until("the withheld COMMIT", || sandbox.ints("SELECT id FROM t ORDER BY id") == [1, 2]);
}
