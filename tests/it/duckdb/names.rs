//! What views and their columns are called.

use super::*;

#[test]
fn shards_are_one_view_and_unrelated_tables_are_not() {
    let (s, other) = (shop(Engine::Sqlite), shop(Engine::Sqlite));
    s.run();
    s.configure(&format!("databases.eu.url = '{}'", other.url));
    s.policy("database = ['main', 'eu']");
    let by_shard = "SELECT _database, count(*) FROM Orders GROUP BY 1 ORDER BY 1";
    assert_eq!(ask(&s, "--live", by_shard), "eu,40|main,40");
    s.ebbtide("run").exits(0);
    assert_eq!(ask_printed(&s, by_shard), "eu,10|main,10");
    assert_eq!(ask(&s, "--live", "SELECT count(*) FROM eu.orders, \"main/items\""), "3200");

    let (s, other) = (shop(Engine::Sqlite), shop(Engine::Sqlite));
    s.configure(&format!("databases.eu.url = '{}'", other.url));
    s.configure(
        "[policies.other]\ndatabase = 'eu'\ntable = 'items'\naction = 'archive'\nwhere = 'id < 20'",
    );
    s.ebbtide("run").exits(0);
    sql(&s, "", "FROM items").run().exits(2).says(r#""eu/items", "main/items""#);
    assert_eq!(ask(&s, "", "SELECT count(*) FROM \"eu/items\""), "2");
    assert_eq!(ask(&s, "", "SHOW TABLES"), "eu/items|main/items|orders");
}

#[test]
fn schemas_and_letter_case_on_postgres() {
    let s = Sandbox::new(Engine::Postgres);
    s.sql("CREATE SCHEMA sales");
    s.unset("policies.old");
    for (id, table) in ["t", "\"T\"", "sales.t", "sales.u"].iter().enumerate() {
        s.sql(&format!("CREATE TABLE {table} (id int PRIMARY KEY, \"ID\" text); INSERT INTO {table} VALUES ({id}, 'x')"));
        s.configure(&format!(
            "[policies.p{id}]\ndatabase = 'main'\ntable = '{table}'\naction = 'archive'\nwhere = 'id >= 0'"
        ));
    }
    s.ebbtide("run").exits(0);
    for (table, row) in
        [("t", "0,x"), ("public.t", "0,x"), ("\"T\"", "1,x"), ("SALES.T", "2,x"), ("u", "3,x")]
    {
        assert_eq!(ask(&s, "--live", &format!("SELECT id, id_2 FROM {table}")), row, "{table}");
    }
    sql(&s, "", "FROM t, \"T\"").run().exits(2).says("T_2");
    assert_eq!(ask_printed(&s, "SELECT a.id, b.id, c.id FROM t a, T_2 b, sales.t c"), "0,1,2");
}

#[test]
fn names_stay_text() {
    let s = Sandbox::new(Engine::Sqlite);
    let table = "it's \"a\"; -- *\n.print ${x}";
    let quoted = format!("\"{}\"", table.replace('"', "\"\""));
    s.sql(&format!(
        "CREATE TABLE {quoted} (id integer PRIMARY KEY, {quoted} integer, _ebbtide_exact text)"
    ));
    s.sql(&format!("INSERT INTO {quoted} VALUES (1, 2.5, 'own')"));
    s.policy_where(table, "id = 1").configure("archive = \"id=7/it's [a]*\"");
    s.run();
    let query = format!("SELECT id, {quoted} AS n, _ebbtide_exact FROM {quoted}");
    assert_eq!(ask(&s, "--live", &query), "1,2.5,own");
    assert_eq!(ask_printed(&s, &query), "1,2.5,own");
}

#[test]
fn a_view_has_the_columns_of_its_table_and_none_of_ours() {
    let s = shop(Engine::Sqlite);
    s.run();
    let columns = "SELECT column_name, column_type FROM (DESCRIBE items)";
    assert_eq!(ask(&s, "", columns), "id,BIGINT|order_id,BIGINT|quantity,BIGINT");
    assert!(ask(&s, "", "describe items").starts_with("id,BIGINT,"));
    sql(&s, "", "SHOW TABLES; SELECT count(*) FROM query_table('items')")
        .run()
        .exits(1)
        .says("after FROM");
}
