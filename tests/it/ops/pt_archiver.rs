use serde_json::{Value, json};

use crate::support::{Engine, Output, Sandbox, admin_password};

const JOB: &str = "pt-archiver --source h=127.0.0.1,D=shop,t=orders";

fn translate(sandbox: &Sandbox, line: &str) -> Output {
    let output = sandbox.command("init --from-pt-archiver").arg(line).run();
    sandbox.write("ebbtide.toml", &output.stdout);
    output
}

/// The policy file, which `check` must accept offline.
fn translated(line: &str) -> (Value, Output) {
    let sandbox = Sandbox::new(Engine::Sqlite);
    let output = translate(&sandbox, line).exits(0);
    sandbox.ebbtide("check").exits(0);
    (toml::from_str(&output.stdout).unwrap(), output)
}

#[test]
fn a_translated_job_moves_the_rows_that_it_named() {
    let sandbox = Sandbox::with_events(Engine::Mariadb, 200);
    let (port, database, password) = (sandbox.server().port, &sandbox.database, admin_password());
    let line = format!(
        "pt-archiver --source h=127.0.0.1,P={port},u=admin,p={password},D={database},t=events \
         --dest t=history --where \"id > 150 OR kind = 'it''s'\" --limit 20 --bulk-insert"
    );
    assert!(!translate(&sandbox, &line).exits(0).mentions(&password));
    let variable = format!("EBBTIDE_{}_URL", database.to_uppercase());
    // The shared test servers never flush.
    sandbox.configure("[policies.events]\nwaive = ['durability']");
    sandbox.command("run").env(&variable, &sandbox.url).run().exits(0);
    // pt-archiver leaves the highest id.
    assert_eq!(sandbox.ints("SELECT id FROM history ORDER BY id"), Vec::from_iter(151..200));
    assert_eq!(sandbox.count("events"), 151);
}

#[test]
fn an_age_test_takes_the_rows_that_it_took_as_a_clause() {
    let sandbox = Sandbox::with_events(Engine::Mariadb, 200);
    let (port, database, password) = (sandbox.server().port, &sandbox.database, admin_password());
    let clause = "id % 2 = 0 AND created_at < DATE_SUB(NOW(), INTERVAL 90 DAY)";
    let left = sandbox.ints(&format!("SELECT id FROM events WHERE NOT ({clause}) ORDER BY id"));
    let line = format!(
        "pt-archiver --source h=127.0.0.1,P={port},u=admin,p={password},D={database},t=events \
         --purge --where '{clause}'"
    );
    translate(&sandbox, &line).exits(0).says("retain = \"90 days\"\nwhere = \"id % 2 = 0\"");
    let variable = format!("EBBTIDE_{}_URL", database.to_uppercase());
    sandbox.command("run").env(&variable, &sandbox.url).run().exits(0);
    assert_eq!((sandbox.ints("SELECT id FROM events ORDER BY id"), left.len()), (left, 150));
}

#[test]
fn a_crontab_line_keeps_its_schedule_and_limits_and_loses_its_passwords() {
    let (file, output) = translated(
        "30 2 * * 1-5 nice /usr/bin/pt-archiver -uops -pSECRET1 --source h=127.0.0.1,D=shop,t=orders \\\r\n\
         --purge --where='created_at < now() - interval 90 day' --limit=500 --sleep 2 --max-lag 2m \\\r\n\
         --check-slave-lag 'h=127.0.0.2,P=3307,p=SEC\\,RET2' --slave-password SECRET3 --nosafe-auto-increment \
         --commit-each --stat --run-time 1h >> /var/log/purge.log 2>&1",
    );
    let policy = json!({
        "database": "shop", "table": "orders", "action": "purge", "schedule": "30 2 * * 1-5",
        "age_column": "created_at", "retain": "90 days",
        "throttle": { "max_batch": 500, "max_rows_per_second": 250, "max_lag": "120s" },
    });
    assert_eq!(file["policies"]["orders"], policy);
    assert_eq!(file["databases"]["shop"]["replicas"][0]["url_env"], "EBBTIDE_SHOP_REPLICA1_URL");
    assert!(!output.mentions("SEC") && !output.mentions("RET2"), "{output}");
    let output = output.says("mysql://ops@127.0.0.2:3307/shop");
    output.says("--commit-each: ").says("--statistics: ").says("--run-time: use");
}

#[test]
fn files_destinations_and_copies_become_their_actions() {
    let (file, _) = translated(&format!("{JOB} --where 1=1 --file /srv/old/%Y/%t.txt --purge"));
    assert_eq!(file["archive"], "/srv/old/ebbtide");
    assert_eq!(file["policies"]["orders"]["action"], "archive");

    let (file, _) = translated(&format!("{JOB} --where 1=1 --dest h=127.0.0.2,D=past"));
    assert_eq!(file["databases"]["shop-history"]["url"], "mysql://127.0.0.2/past");
    let into = json!({ "database": "shop-history", "table": "orders" });
    assert_eq!(file["policies"]["orders"]["into"], into);

    let (file, output) = translated(&format!("{JOB} --where 1=1 --dest t=past --no-delete"));
    assert_eq!(file["policies"]["orders"]["action"], "copy");
    output.says("--dest: a copy goes to files");
}

#[test]
fn a_job_that_may_have_removed_less_cannot_run_as_translated() {
    let sandbox = Sandbox::new(Engine::Sqlite);
    for rest in [" --where 1=1 --plugin Keep", ",b=1 --where 1=1", " --where \"day < '$CUTOFF'\""] {
        translate(&sandbox, &format!("{JOB}{rest} --purge")).exits(0).says("Take care");
        sandbox.ebbtide("check").exits(2).says("action");
    }
}

#[test]
fn a_line_that_cannot_be_read_is_refused_without_quoting_its_values() {
    let sandbox = Sandbox::new(Engine::Sqlite);
    for (rest, cause) in [
        (" --purge", "no --where"),
        (" --where 1=1", "needs --file"),
        (" --where 1=1 --purge --no-delete", "needs --file"),
        (" --purge --where --no-delete", "--where needs a value"),
        (" --purge --where 'SECRET", "not closed"),
        (" --purge --where 1=1 --pasword=SECRET", "no option --pasword"),
        (" --purge --where 1=1 --ask-pass SECRET", "after --ask-pass"),
        (",p=my,SECRET --purge --where 1=1", "part 5 of --source"),
        (" --purge --where 1=1 --limit SECRET", "whole number"),
    ] {
        let refusal = translate(&sandbox, &format!("{JOB}{rest}")).exits(2).says(cause);
        assert!(!refusal.mentions("SECRET"), "{refusal}");
    }
}

#[test]
fn every_job_of_a_crontab_becomes_a_policy() {
    let (file, output) = translated(&format!(
        "\u{feff}MAILTO=dba\r\n# Don't touch: {JOB} --where retired --purge\r\n\
         0 1 * * * {JOB} --where 'state = 1' --purge >/dev/null 2>&1\r\n\r\n\
         5 1 * * * /usr/local/bin/backup --all\n\
         CRON_TZ=Europe/Berlin\n\
         @daily flock -n /run/job {JOB} --where \"note = 'a; b'\" \\\n --purge && \
         pt-archiver --source h=127.0.0.2,p=SECRET,D=shop,t=carts --where 1=1 --purge\n"
    ));
    let policies = file["policies"].as_object().unwrap().iter();
    let described = |(name, policy): (&String, &Value)| {
        json!([
            name,
            policy["database"],
            policy["where"],
            policy["schedule"],
            policy["schedule_zone"]
        ])
    };
    let mut found: Vec<_> = policies.map(described).collect();
    found.sort_by_key(|policy| policy[0].as_str().map(str::to_owned));
    let expected = json!([
        ["carts", "shop-2", "1=1", "0 0 * * *", "Europe/Berlin"],
        ["orders", "shop", "state = 1", "0 1 * * *", null],
        ["orders-2", "shop", "note = 'a; b'", "0 0 * * *", "Europe/Berlin"],
    ]);
    assert_eq!(json!(found), expected);
    assert!(!output.mentions("SECRET"), "{output}");
}

#[test]
fn a_job_that_cannot_be_read_refuses_the_whole_crontab() {
    let sandbox = Sandbox::new(Engine::Sqlite);
    for (second, cause) in [
        (format!("{JOB} --purge"), "job 2 of 2"),
        ("$ARCHIVER --source D=shop,t=carts --where 1=1 --purge".to_owned(), "cannot be read"),
    ] {
        let crontab = format!("0 1 * * * {JOB} --where 1=1 --purge >/dev/null\n0 2 * * * {second}");
        translate(&sandbox, &crontab).exits(2).says(cause);
    }
}
