use super::*;

#[test]
fn the_report_tells_what_was_removed_kept_and_destroyed() {
    let s = shop(Engine::Sqlite);
    sign(&s, "key");
    assert_eq!(s.ebbtide("report --json").exits(0).json()["policies"][0]["met"], false);
    add_hold(&s, "old --match id=3");
    let head = s.run()["head"].as_str().unwrap().to_owned();
    s.ebbtide(&format!("erase old --match email={ANN} --reason 'request 12' --yes")).exits(0);

    let command =
        format!("report --out report.html --json --public-key key.pub --expect-head {head}");
    let report = s.ebbtide(&command).exits(0).json();
    let part = &report["policies"][0];
    assert_eq!(
        (&part["met"], &part["rows"], &part["rows_in_archive"]),
        (&true.into(), &19.into(), &14.into())
    );
    assert_eq!(part["erasures"][0]["destroyed"], serde_json::json!({ "items": 10, "orders": 5 }));
    let page = s.read("report.html");
    for text in [
        "whose date in “placed” is more than 90 days ago",
        "Under a legal hold",
        "case 7",
        "request 12",
        "<svg",
        "is intact",
    ] {
        assert!(page.contains(text), "{text}");
    }
    assert!(!page.contains(ANN) && !page.contains("src=") && !page.contains("://"));
}

#[test]
fn a_rule_is_not_met_once_it_changed_or_the_archive_is_overdue() {
    let s = archived_shop();
    let basis = || {
        let part = s.ebbtide("report --json").exits(0).json()["policies"][0].clone();
        (part["met"] == true, part["basis"].to_string())
    };
    s.policy("keep_archive = '1 year'");
    assert!(matches!(basis(), (false, why) if why.contains("confirmed")));
    s.ebbtide("expire --yes").exits(0);
    assert!(basis().0);
    s.policy("retain = '30 days'");
    assert!(matches!(basis(), (false, why) if why.contains("has changed")));
}

#[test]
fn names_and_reasons_stay_text_in_the_report() {
    let s = Sandbox::new(Engine::Sqlite);
    s.sql("CREATE TABLE `<script>alert(1)</script>` (id integer PRIMARY KEY)");
    s.sql("INSERT INTO `<script>alert(1)</script>` VALUES (1), (2), (3)");
    s.policy_where("<script>alert(1)</script>", "id < 3");
    s.ebbtide("hold add old --match id=1 --reason '<script>alert(2)</script>'").exits(0);
    s.run();
    s.ebbtide("erase old --match id=2 --reason '<script>alert(3)</script>' --yes").exits(0);
    s.write("archive/main/%3Cscript%3Ealert%281%29%3C%2Fscript%3E/<script>alert(4)", "");
    s.ebbtide("report --out report.html").exits(4);
    let page = s.read("report.html");
    assert!(!page.contains("<script") && page.contains("The archive is damaged"));
    for number in 1..=4 {
        assert!(page.contains(&format!("&#60;script&#62;alert({number})")), "{number}");
    }
}

#[test]
fn a_hold_excuses_only_the_overdue_rows_that_it_keeps() {
    let s = archived_shop();
    let wide = add_hold(&s, "old --before 2015-01-01");
    add_hold(&s, "old --match id=3");
    s.policy("keep_archive = '1 year'\nschedule = '0 2 * * *'").ebbtide("expire --yes").exits(0);
    let part = || s.ebbtide("report --json").exits(0).json()["policies"][0].take();
    assert_eq!(part()["met"], true);
    assert!(part()["schedule_in_words"].as_str().unwrap().contains("02:00"));
    s.ebbtide(&format!("hold release {wide} --reason over")).exits(0);
    assert!(part()["met"] == false && part()["basis"].to_string().contains("9 rows older"));
}

#[test]
fn rows_that_no_period_reaches_are_not_passed_over() {
    let s = shop(Engine::Sqlite);
    s.policy_where("orders", "id = 1").run();
    s.policy("age_column = 'placed'\nretain = '90 days'\nkeep_archive = '1 year'").run();
    let part = s.ebbtide("report --json").exits(0).json()["policies"][0].take();
    assert!(part["met"] == false && part["basis"].to_string().contains("another age column"));
}

#[test]
fn rows_of_a_former_policy_name_or_history_table_are_not_passed_over() {
    let basis = |s: &Sandbox| {
        s.policy("keep_archive = '1 year'");
        s.write("ebbtide.toml", s.read("ebbtide.toml").replace("policies.old", "policies.new"));
        s.ebbtide("run").exits(0);
        s.ebbtide("expire --yes").exits(0);
        let part = s.ebbtide("report --json").exits(0).json()["policies"][0].take();
        assert_eq!(part["met"], false);
        part["basis"].to_string()
    };
    assert!(basis(&archived_shop()).contains("20 rows older"));

    let s = shop(Engine::Sqlite);
    s.policy("into = { database = 'main', table = 'orders_old' }").run();
    assert!(basis(s.unset("policies.old.into")).contains("20 rows older"));
}

fn verdict(s: &Sandbox) -> (bool, String) {
    let part = s.ebbtide("report old --json").json()["policies"][0].take();
    (part["met"] == true, part["basis"].to_string())
}

#[test]
fn the_report_gives_a_holds_dates() {
    let s = shop(Engine::Sqlite);
    add_hold(s.policy("age_zone = 'Europe/Berlin'"), "old --since 2010-03-01 --before 2010-07-01");
    add_hold(&s, "old");
    let report = s.ebbtide("report --out report.html --json").exits(0).json();
    assert_eq!(report["policies"][0]["holds"][0]["dates"]["last_day"], "2010-06-30");
    let page = s.read("report.html");
    assert!(page.contains("placed since 2010-03-01 and before 2010-07-01 in Europe/Berlin"));
    assert!(page.contains("on orders, all rows"));
}

#[test]
fn a_rule_is_not_met_while_what_it_archived_is_damaged() {
    let s = shop(Engine::Sqlite);
    s.policy("into = { database = 'main', table = 'orders_old' }").run();
    assert!(verdict(&s).0);
    s.sql("DELETE FROM orders_old WHERE id = 3");
    assert!(matches!(verdict(&s), (false, why) if why.contains("damaged")));

    let s = archived_shop();
    s.sql("CREATE TABLE other (id integer PRIMARY KEY)");
    s.configure("[policies.other]\ndatabase='main'\ntable='other'\naction='purge'\nwhere='id<0'");
    s.ebbtide("run other").exits(0);
    fs::remove_file(&s.files("archive/main/items/data")[0]).unwrap();
    let report = s.ebbtide("report --json").exits(4).json();
    assert_eq!([0, 1].map(|policy| report["policies"][policy]["met"] == true), [false, true]);
}

#[test]
fn a_rule_is_not_met_once_a_release_leaves_expired_rows() {
    let s = shop(Engine::Sqlite);
    s.configure("[policies.lines]\ndatabase='main'\ntable='items'\naction='purge'\nwhere='id<0'");
    let release = |id: &str| {
        assert!(verdict(&s).0);
        s.ebbtide(&format!("hold release {id} --reason over")).exits(0);
        assert!(matches!(verdict(&s), (false, why) if why.contains("hold")));
        s.ebbtide("run old").exits(0);
    };
    let holds = [add_hold(&s, "old --match id=3"), add_hold(&s, "lines --match id=81")];
    s.ebbtide("run old").exits(0);
    holds.iter().for_each(|id| release(id));
    let restored = s.ebbtide("restore old --in-place --match id=5 --json").exits(0).json();
    release(restored["hold"].as_str().unwrap());
    assert!(verdict(&s).0);
}
