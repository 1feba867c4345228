//! Passwords from files and commands, the cleartext plugin, and client certificates.

use std::os::unix::fs::PermissionsExt;

use super::*;

each_server!(a_password_is_read_at_each_connection, a_client_certificate_logs_in);

fn without_password(url: &str) -> String {
    let mut url = url::Url::parse(url).unwrap();
    url.set_password(None).unwrap();
    url.into()
}

fn database(s: &Sandbox, keys: &str) {
    s.unset("databases.main").connect_by(&without_password(&s.url));
    s.configure(&format!("[databases.main]\n{keys}"));
}

fn script(s: &Sandbox, name: &str, body: &str) {
    s.write(name, format!("#!/bin/sh\n{body}\n"));
    std::fs::set_permissions(s.path(name), std::fs::Permissions::from_mode(0o700)).unwrap();
}

fn a_password_is_read_at_each_connection(engine: Engine) {
    for keys in ["password_file = 'db pass'", "password_command = ['cat', 'db pass']"] {
        let s = Sandbox::with_events(engine, 60);
        let User { name, password, url } = s.create_user();
        s.sql(&format!("GRANT ALL ON events TO {name}"));
        if engine.speaks_mysql() {
            s.sql(&format!("GRANT PROCESS ON *.* TO {name}"));
        }
        let proxy = Proxy::to(s.server().port);
        database(&s, keys);
        s.connect_by(&without_password(&proxy.url(&url))).batches_of(10);
        s.write("db pass", format!("\u{feff}{password} \r\n"));
        let step = "before-batch@2";
        let mut run = s.command("run").env("EBBTIDE_LOG", "trace").hold_at(step).spawn();
        run.wait_at(step);

        let rotated = "r0tated/?#@%41 é&=";
        s.sql(&format!(
            "ALTER USER {name} {} '{rotated}'",
            engine.pick("PASSWORD", "IDENTIFIED BY", "")
        ));
        s.write("db pass", rotated);
        proxy.cut_all();
        run.release(step);
        let output = run.wait().exits(0).says("trying again");
        assert_eq!(s.count("events"), 30);
        let stored = [s.files("archive"), s.files("state")].concat().into_iter();
        let stored =
            stored.map(|file| String::from_utf8_lossy(&std::fs::read(file).unwrap()).into_owned());
        for text in stored.chain([output.to_string()]) {
            assert!(!text.contains(&password) && !text.contains("r0tated"), "{text}");
        }
    }
}

#[test]
fn replicas_and_the_destination_have_passwords_too() {
    let primary = Server::private(Engine::Postgres, &[]);
    let (s, history) = (Sandbox::on(&primary), Sandbox::new(Engine::Mariadb));
    s.load_events(40);
    let standby = primary.replica(&[]);
    let replica = without_password(&standby.url(&s.database));
    s.write("secret", admin_password());
    script(
        &s,
        "token",
        r#"echo "$1 $EBBTIDE_DB_USER $EBBTIDE_DB_HOST $EBBTIDE_DB_PORT" >>asked; cat secret"#,
    );
    database(
        &s,
        &format!(
            "password_command = ['./token', '$HOME;*']
             replicas = ['{replica}', {{ url = '{replica}', password_command = ['./token', 'own'] }}]
             [databases.cold]
             url = '{}'
             password_command = ['./token', 'cold']",
            without_password(&history.url)
        ),
    );
    s.policy("into = { database = 'cold', table = 'history' }\nwaive = ['durability']");
    // The command runs in the policy file's folder, wherever Ebbtide was started.
    let config = format!("run -c {}", s.path("ebbtide.toml").display());
    Command::new(history.folder(), &config).run().exits(0);
    assert_eq!(history.count("history"), 20);
    let asked = s.read("asked");
    let logins = [
        ("$HOME;*", primary.port),
        ("$HOME;*", standby.port),
        ("own", standby.port),
        ("cold", history.server().port),
    ];
    for (argument, port) in logins {
        assert!(asked.contains(&format!("{argument} admin 127.0.0.1 {port}\n")), "{asked}");
    }
}

#[test]
fn a_password_that_cannot_be_had_is_explained_and_never_shown() {
    let s = Sandbox::with_events(Engine::Postgres, 4);
    script(&s, "fails", "echo hunter2; echo hunter2 >&2; exit 7");
    script(&s, "also fails", "exit 8");
    script(&s, "hangs", "echo hunter2; sleep 600 & echo $! >child; wait");
    s.write("empty", "\r\n");
    s.write("lines", "hunter2\nhunter2\n");
    s.write("utf16", b"\xff\xfeh\0u\0");
    crate::support::tool(std::process::Command::new("mkfifo").arg(s.path("pipe")));
    let cases = [
        ("password_file = 'missing'", 2, "cannot read password_file"),
        ("password_file = 'empty'", 2, "gives no password"),
        ("password_file = 'lines'", 2, "more than one line"),
        ("password_file = 'utf16'", 2, "UTF-8"),
        ("password_command = ['yes', 'hunter2']", 2, "64 KiB"),
        ("password_command = ['./missing', 'hunter2']", 2, "cannot run password_command"),
        ("password_command = ['echo', 'hunter2']", 2, "authentication failed"),
        ("password_command = ['./fails', 'hunter2']", 1, "exit status: 7"),
        ("password_command = ['./hangs']\npassword_timeout = '1s'", 1, "no password within 1s"),
        ("password_command = 'echo hunter2'", 2, "No shell"),
        ("password_command = ['echo hunter2']", 2, "No shell"),
        ("password_command = ['/bin/echo hunter2/x']", 2, "No shell"),
        ("password_command = ['./also fails']", 1, "exit status: 8"),
        ("password_file = 'pipe'\npassword_timeout = '1s'", 1, "no password within 1s"),
        ("password_command = []", 2, "a list of a program"),
        ("password_command = ['echo']\npassword_file = 'lines'", 2, "not both"),
        ("password_timeout = '1s'", 2, "needs `password_file`"),
    ];
    for (keys, code, words) in cases {
        database(&s, keys);
        let output = s.command("plan").env("EBBTIDE_LOG", "trace").run().exits(code).says(words);
        assert!(!output.mentions("hunter2"), "{output}");
    }
    let child = format!("/proc/{}/cmdline", s.read("child").trim());
    wait_until("what the command started is dead", || {
        std::fs::read(&child).unwrap_or_default().is_empty()
    });

    database(&s, "password_file = 'lines'");
    s.connect_by(&s.url).ebbtide("run").exits(2).says("the URL has a password");
    s.connect_by("sqlite:x.db").ebbtide("check").exits(2).says("does not apply to SQLite");
    s.write("ebbtide.toml", "[databases.main]\npassword_command = [\n'echo',\n'hunter2' 'x'\n]");
    assert!(!s.ebbtide("check").exits(2).says("line 4").mentions("hunter2"));
    assert_eq!(s.count("events"), 4);
}

#[test]
fn a_command_that_fails_once_is_tried_again() {
    let s = Sandbox::with_events(Engine::Postgres, 4);
    s.write("secret", admin_password());
    script(&s, "token", "mkdir tried && exit 1; cat secret");
    database(&s, "password_command = ['./token']");
    assert_eq!(s.run()["deleted"], 2);
}

/// PAM asks for the password as the token logins of RDS, Cloud SQL and Azure do.
#[test]
fn a_cleartext_password_goes_only_over_verified_tls_or_a_socket() {
    let server = Server::private(Engine::Mariadb, &["--pam", "--tls"]);
    let s = Sandbox::on(&server);
    s.load_events(4);
    s.sql("CREATE USER token IDENTIFIED VIA pam; GRANT ALL ON *.* TO token");
    s.write("secret", admin_password());
    database(&s, "password_file = 'secret'");
    let (folder, proxy) = (server.folder().display(), Proxy::to(server.port));
    let plan = |options: &str| {
        s.connect_by(&format!("mysql://token@localhost:{}/{}?{options}", proxy.port, s.database));
        s.ebbtide("plan")
    };
    proxy.count(&admin_password());
    for mode in ["disabled", "preferred", "required", &format!("verify_ca&ssl-ca={folder}/ca.pem")]
    {
        plan(&format!("ssl-mode={mode}")).exits(2).says("in clear text").says("verify_identity");
    }
    assert_eq!(proxy.count(&admin_password()), 0);
    plan(&format!("socket={folder}/socket")).exits(0);
    plan(&format!("ssl-mode=verify_identity&ssl-ca={folder}/ca.pem")).exits(0);
    assert_eq!(s.run()["deleted"], 2);
}

fn a_client_certificate_logs_in(engine: Engine) {
    let server = Server::private(engine, &["--tls"]);
    let (s, folder) = (Sandbox::on(&server), server.folder().display());
    s.load_events(4);
    let mode = engine.pick("verify-full", "verify_identity", "");
    let url = without_password(&s.url).replace("127.0.0.1", "localhost");
    let url = format!("{url}?sslmode={mode}&ssl-ca={folder}/ca.pem");
    let with =
        |name: &str| format!("{url}&ssl-cert={folder}/{name}.pem&ssl-key={folder}/{name}.key");
    if engine == Engine::Postgres {
        std::fs::write(server.folder().join("data/pg_hba.conf"), "hostssl all all all cert\n")
            .unwrap();
        s.sql("SELECT pg_reload_conf()");
        wait_until("passwords are turned down", || s.session().try_sql("SELECT 1").is_err());
    } else {
        s.sql("ALTER USER admin IDENTIFIED BY '' REQUIRE SUBJECT '/CN=admin'");
    }
    s.connect_by(&url).ebbtide("run").exits(2);
    // The same authority signed this one, for another name.
    s.connect_by(&with("server")).ebbtide("run").exits(2);
    assert_eq!(s.connect_by(&with("client")).run()["deleted"], 2);
}
