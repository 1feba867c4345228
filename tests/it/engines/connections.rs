//! Ways to reach a server, and keeping its password out of everything that we write.

use std::os::unix::fs::PermissionsExt;

use super::{fill_small_table, ids, refused, small_table};
use crate::support::*;

each_server!(
    certificates_are_checked,
    a_unix_socket_works,
    a_misspelt_url_option_is_refused,
    the_password_is_in_no_output_and_no_file,
);

fn certificates_are_checked(engine: Engine) {
    let server = Server::private(engine, &["--tls"]);
    let s = Sandbox::on(&server);
    fill_small_table(&s);
    let authority = format!("ssl-ca={}", server.folder().join("ca.pem").display());
    let (chain, name) =
        engine.pick(("verify-ca", "verify-full"), ("verify_ca", "verify_identity"), ("", ""));
    let by_name = s.url.replace("127.0.0.1", "localhost");

    refused(s.connect_by(&format!("{by_name}?sslmode={chain}"))).says("certificate");
    refused(s.connect_by(&format!("{}?sslmode={name}&{authority}", s.url))).says("certificate");
    refused(s.connect_by(&format!("{by_name}?sslmode={name}&ssl-ca=missing.pem")))
        .says("missing.pem");
    s.connect_by(&format!("{}?sslmode={chain}&{authority}", s.url)).ebbtide("plan").exits(0);

    s.connect_by(&format!("{by_name}?sslmode={name}&{authority}"));
    if engine == Engine::Postgres {
        s.policy("where = 'id < 3 AND (SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid())'");
    } else {
        s.sql("ALTER USER admin REQUIRE SSL");
    }
    s.run();
    assert_eq!(ids(&s), [3, 4]);
}

fn a_unix_socket_works(engine: Engine) {
    let s = small_table(engine);
    let (folder, port) = (s.server().folder().display(), s.server().port);
    let place =
        engine.pick(format!("host={folder}"), format!("socket={folder}/socket"), String::new());
    let url = format!("{}?{place}", s.url);
    // The port names PostgreSQL's socket. On MySQL it is dropped, so that only the socket can work.
    s.connect_by(&engine.pick(
        url.clone(),
        url.replace(&format!(":{port}/"), ":0/"),
        String::new(),
    ));
    if engine == Engine::Postgres {
        s.policy("where = 'id < 3 AND inet_client_addr() IS NULL'");
    }
    s.run();
    assert_eq!(ids(&s), [3, 4]);
}

fn a_misspelt_url_option_is_refused(engine: Engine) {
    let s = small_table(engine);
    refused(s.connect_by(&format!("{}?ssl_mode=verify_ca", s.url)))
        .says("ssl_mode")
        .says("Did you mean");
}

fn the_password_is_in_no_output_and_no_file(engine: Engine) {
    let s = small_table(engine);
    let password = admin_password();
    s.unset("databases.main.url").configure("databases.main.url_env = 'SHOP'");
    let wrong = s.url.replace(&password, &format!("{password}x"));
    let urls = [
        (s.url.clone(), 0),
        (wrong, 2),
        (format!("{}?passwd={password}", s.url), 2),
        (s.url.replace(&password, &format!("1/{password}")), 2),
    ];
    for (url, code) in urls {
        let command =
            |arguments| s.command(arguments).env("SHOP", &url).env("RUST_LOG", "trace").run();
        let run = command("run --json").exits(code);
        let others = [
            "check",
            "plan",
            "plan --json",
            "status",
            "verify",
            "restore old",
            "report --out r.html",
        ];
        for output in others.map(command).into_iter().chain([run]) {
            assert!(!output.mentions(&password), "{output}");
        }
    }
    assert_eq!(ids(&s), [3, 4]);
    for file in s.files("") {
        let content = std::fs::read(&file).unwrap();
        assert!(!String::from_utf8_lossy(&content).contains(&password), "{file:?}");
    }
}

#[test]
fn postgres_takes_its_password_from_pgpass_and_never_logs_that_file() {
    let s = small_table(Engine::Postgres);
    let password = admin_password();
    refused(s.connect_by(&s.url.replace(&format!(":{password}"), ""))).says("password");
    s.write(".pgpass", format!("{password}\r\n127.0.0.1:*:*:admin:{password}\r\n"));
    std::fs::set_permissions(s.path(".pgpass"), std::fs::Permissions::from_mode(0o600)).unwrap();
    let output = s.command("run").env("RUST_LOG", "trace").run().exits(0);
    assert!(!output.mentions(&password), "{output}");
    assert_eq!(ids(&s), [3, 4]);
}

#[test]
fn mysql_caching_sha2_password_works_in_plain_text_from_a_url_file() {
    let s = small_table(Engine::Mysql);
    let User { name, password, url } = s.create_user();
    s.sql(&format!(
        "ALTER USER {name} IDENTIFIED WITH caching_sha2_password BY '{password}';
         GRANT ALL ON t TO {name}; GRANT PROCESS ON *.* TO {name}"
    ));
    s.write("url", format!("{url}?ssl-mode=disabled\r\n"));
    s.unset("databases.main.url").configure("databases.main.url_file = 'url'").run();
    assert_eq!(ids(&s), [3, 4]);
}

#[test]
fn pgbouncer_works_in_session_mode_and_is_refused_in_transaction_mode() {
    let s = small_table(Engine::Postgres);
    let shared = s.server().pgbouncer("transaction");
    refused(s.connect_by(&shared.url(&s.database))).says("transaction mode");
    let application = Session::new(&shared.url(&s.database));
    assert_eq!(application.text("SHOW statement_timeout"), "0");

    let own = s.server().pgbouncer("session");
    s.connect_by(&own.url(&s.database)).run();
    assert_eq!(ids(&s), [3, 4]);
}
