//! A probe that asks a real Prometheus.

use std::net::TcpListener;
use std::process::{Child, Command, Stdio};

use super::purging;
use crate::support::{Engine, wait_until};

struct Prometheus(Child);

impl Drop for Prometheus {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[test]
fn a_prometheus_query_is_a_probe() {
    let sandbox = purging(Engine::Sqlite, 20);
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    sandbox.write("prometheus.url", format!("http://reader:hunter2@{address}/metrics/\r\n"));
    sandbox.throttle(
        "probe_prometheus = { url_file = 'prometheus.url' }\nmax_probe = 10\nmax_pause = '300ms'",
    );
    let is_held = |query: &str, cause: &str| {
        let output =
            sandbox.throttle(&format!("probe = '{query}'")).ebbtide("run").exits(5).says(cause);
        assert!(
            !output.mentions("hunter2") && !sandbox.ebbtide("check --json").mentions("hunter2")
        );
    };
    is_held("vector(1)", "Prometheus did not answer");

    sandbox.write("prometheus.yml", "");
    let mut command = Command::new("prometheus");
    command.arg("--config.file=prometheus.yml").arg("--storage.tsdb.path=series");
    command.arg(format!("--web.listen-address={address}")).arg("--web.route-prefix=/metrics");
    let _server =
        Prometheus(command.current_dir(sandbox.folder()).stderr(Stdio::null()).spawn().unwrap());
    wait_until("Prometheus is ready", || sandbox.ebbtide("plan").mentions("the probe reads 1"));

    is_held(r#"vector(1) or label_replace(vector(5 + 6), "a", "b&c", "", "")"#, "the probe is 11");
    is_held("no_such_series", "it returned no number");
    is_held("vector(0) / 0", "it returned no number");
    is_held("vector(", "parse error");
    assert_eq!(sandbox.count("events"), 20);
    assert_eq!(sandbox.throttle("probe = '2 * 2'").run()["deleted"], 10);
    sandbox
        .throttle("probe_database = 'main'")
        .ebbtide("check")
        .exits(2)
        .says("exclude each other");
}
