//! Renders the Helm chart, and runs its pod's command in the image's file system, under bubblewrap.

use std::fs::{self, File};
use std::net::TcpListener;
use std::process::{Child, Command};

use serde_json::{Value, json};

use super::mounts::publish;
use super::webhook::Webhook;
use crate::support::{Engine, Sandbox, project_file, tool, wait_until};

const POLICY_FILE: &str = r#"
archive = "/var/lib/ebbtide/data/archive"
signing_key = "/run/secrets/shop/signing.key"

[notify]
url_file = "/run/secrets/shop/chat"
on = ["complete"]

[databases.main]
url_file = "/run/secrets/shop/url"

[policies.old]
database = "main"
table = "events"
action = "archive"
age_column = "created_at"
retain = "90 days"
age_zone = "Europe/Berlin"
schedule = "every 1s"
"#;

fn helm(sandbox: &Sandbox, verb: &str, values: &Value) -> Command {
    sandbox.write("values.json", values.to_string());
    let mut helm = Command::new(project_file("tests/servers"));
    helm.args(["helm", verb]).arg(project_file("packaging/helm/ebbtide"));
    helm.args(["-f", "values.json"]).current_dir(sandbox.folder()).env("KUBECONFIG", "/dev/null");
    helm
}

fn render(sandbox: &Sandbox, values: &Value) -> Vec<Value> {
    tool(helm(sandbox, "lint", values).arg("--strict"));
    sandbox.write("rendered.yaml", tool(&mut helm(sandbox, "template", values)));
    let objects = tool(Command::new("yq").args(["-c", "."]).arg(sandbox.path("rendered.yaml")));
    objects.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn of_kind<'a>(objects: &'a [Value], kind: &str) -> &'a Value {
    objects.iter().find(|object| object["kind"] == kind).unwrap_or_else(|| panic!("no {kind}"))
}

fn texts(list: &Value) -> impl Iterator<Item = &str> {
    list.as_array().unwrap().iter().map(|item| item.as_str().unwrap())
}

/// Dropping it kills the container.
struct Pod(Child);

impl Drop for Pod {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Each volume is the folder `volumes/NAME`. The memory limit stands in for a cgroup's.
fn start(sandbox: &Sandbox, objects: &[Value], pod: &Value) -> Pod {
    let (root, container) = (sandbox.path("root"), &pod["containers"][0]);
    if !root.exists() {
        let mut make_root = Command::new(project_file("packaging/container/make-root"));
        tool(make_root.arg(env!("CARGO_BIN_EXE_ebbtide")).arg(&root));
    }
    mount_config(sandbox, objects);
    let limit = container["resources"]["limits"]["memory"].as_str().unwrap();
    let limit = limit.strip_suffix("Mi").unwrap().parse::<u64>().unwrap() << 20;
    let mut command = Command::new("prlimit");
    command.arg(format!("--data={limit}")).args(["bwrap", "--unshare-user", "--unshare-pid"]);
    command.args(["--as-pid-1", "--die-with-parent", "--clearenv", "--cap-drop", "ALL"]);
    for (option, key) in [("--uid", "runAsUser"), ("--gid", "runAsGroup")] {
        assert_ne!(pod["securityContext"][key], 0);
        command.args([option, &pod["securityContext"][key].to_string()]);
    }
    command.arg("--bind").arg(&root).args(["/", "--proc", "/proc", "--dev", "/dev"]);
    for mount in container["volumeMounts"].as_array().unwrap() {
        assert!(pod["volumes"].as_array().unwrap().iter().any(|it| it["name"] == mount["name"]));
        let folder = sandbox.path("volumes").join(mount["name"].as_str().unwrap());
        fs::create_dir_all(&folder).unwrap();
        command.arg(if mount["readOnly"] == true { "--ro-bind" } else { "--bind" });
        command.arg(folder).arg(mount["mountPath"].as_str().unwrap());
    }
    assert_eq!(container["securityContext"]["readOnlyRootFilesystem"], true);
    command.args(["--remount-ro", "/", "--chdir", "/"]);
    for variable in container["env"].as_array().unwrap() {
        command.arg("--setenv").args(["name", "value"].map(|key| variable[key].as_str().unwrap()));
    }
    command.args(texts(&container["command"])).args(texts(&container["args"]));
    command.stderr(File::create(sandbox.path("stderr")).unwrap());
    Pod(command.stdout(File::create(sandbox.path("stdout")).unwrap()).spawn().unwrap())
}

fn mount_config(sandbox: &Sandbox, objects: &[Value]) {
    let files = of_kind(objects, "ConfigMap")["data"].as_object().unwrap().iter();
    let files: Vec<_> = files.map(|(name, text)| (&**name, text.as_str().unwrap())).collect();
    publish(&sandbox.path("volumes/config"), &files);
}

fn cluster() -> (Sandbox, Webhook) {
    let (sandbox, chat) = (Sandbox::with_events(Engine::Postgres, 200), Webhook::start());
    sandbox.sql("ALTER TABLE events ALTER created_at TYPE timestamp");
    sandbox.ebbtide("keygen signing.key").exits(0);
    let key = sandbox.read("signing.key");
    let secrets = [("url", &*sandbox.url), ("chat", &chat.url), ("signing.key", &key)];
    publish(&sandbox.path("volumes/secret-0"), &secrets);
    (sandbox, chat)
}

#[test]
fn the_agent_of_the_helm_chart_works_answers_its_probes_and_follows_an_upgrade() {
    let (sandbox, chat) = cluster();
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let rules = fs::read_to_string(project_file("config/alerts.yml")).unwrap();
    let mut values = json!({
        "config": POLICY_FILE, "secrets": ["shop"], "agent": { "port": port },
        "persistence": { "enabled": true }, "serviceMonitor": { "enabled": true, "labels": { "a": "b" } },
        "prometheusRule": { "rules": rules },
    });
    let objects = render(&sandbox, &values);
    let template = &of_kind(&objects, "Deployment")["spec"]["template"];
    // The test listens on loopback only.
    let spec = template["spec"].to_string().replace("0.0.0.0:", "127.0.0.1:");
    let mut pod = start(&sandbox, &objects, &serde_json::from_str(&spec).unwrap());
    wait_until("a run", || {
        assert!(pod.0.try_wait().unwrap().is_none(), "{}", sandbox.read("stderr"));
        !chat.requests().is_empty()
    });
    assert_eq!(sandbox.count("events"), 100);

    let get = |path: &Value| {
        let url = format!("http://127.0.0.1:{port}{}", path.as_str().unwrap());
        tool(Command::new("curl").args(["--fail", "--silent", "--noproxy", "*", &url]))
    };
    let container = &template["spec"]["containers"][0];
    assert_eq!(container["ports"][0], json!({ "name": "metrics", "containerPort": port }));
    for probe in ["startupProbe", "readinessProbe", "livenessProbe"] {
        assert_eq!(get(&container[probe]["httpGet"]["path"]), "ok\n");
    }
    let (service, monitor) = (of_kind(&objects, "Service"), of_kind(&objects, "ServiceMonitor"));
    assert_eq!(service["spec"]["selector"], template["metadata"]["labels"]);
    assert_eq!(monitor["metadata"]["labels"]["a"], "b");
    assert_eq!(
        service["metadata"]["labels"][monitor["spec"]["jobLabel"].as_str().unwrap()],
        "ebbtide"
    );
    assert!(get(&monitor["spec"]["endpoints"][0]["path"]).contains("ebbtide_rows_archived_total"));
    assert_eq!(of_kind(&objects, "PrometheusRule")["spec"]["groups"][0]["name"], "ebbtide");

    values["config"] = POLICY_FILE.replace("90 days", "1 day").into();
    let upgraded = render(&sandbox, &values);
    assert_eq!(&of_kind(&upgraded, "Deployment")["spec"]["template"], template);
    mount_config(&sandbox, &upgraded);
    wait_until("the new policy to run", || sandbox.count("events") == 0);

    let inside = fs::read_to_string(format!("/proc/{0}/task/{0}/children", pod.0.id())).unwrap();
    tool(Command::new("sh").args(["-c", &format!("kill -TERM {inside}")]));
    assert_eq!(pod.0.wait().unwrap().code(), Some(0));
    sandbox
        .configure("archive = 'volumes/data/archive'")
        .ebbtide("verify")
        .exits(0)
        .says("200 rows");
}

#[test]
fn the_cronjob_of_the_helm_chart_runs_and_never_archives_to_a_passing_disk() {
    let (sandbox, chat) = cluster();
    for (is_kept, rows) in [(false, 200), (true, 100)] {
        let objects = render(
            &sandbox,
            &json!({
                "mode": "cronjob", "config": POLICY_FILE, "secrets": ["shop"],
                "persistence": { "enabled": is_kept }, "cronjob": { "args": ["--for", "4h", "old"] },
            }),
        );
        let job = &of_kind(&objects, "CronJob")["spec"]["jobTemplate"]["spec"];
        let mut pod = start(&sandbox, &objects, &job["template"]["spec"]);
        assert_eq!(pod.0.wait().unwrap().success(), is_kept, "{}", sandbox.read("stderr"));
        assert_eq!(sandbox.count("events"), rows);
    }
    assert_eq!(chat.events(), ["complete"]);
    assert!(sandbox.read("stdout").contains(r#""archived":100"#));
}

#[test]
fn helm_rejects_values_that_cannot_work() {
    let sandbox = Sandbox::new(Engine::Sqlite);
    assert_eq!(of_kind(&render(&sandbox, &json!({})), "Deployment")["spec"]["replicas"], 1);
    for (values, complaint) in [
        (json!({ "mode": "daemon" }), "mode"),
        (json!({ "persistance": { "enabled": true } }), "persistance"),
        (
            json!({ "persistence": { "enabled": true }, "agent": { "replicas": 2 } }),
            "share their archive",
        ),
        (json!({ "mode": "cronjob", "serviceMonitor": { "enabled": true } }), "only the agent"),
    ] {
        let output = helm(&sandbox, "template", &values).output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && said.contains(complaint), "{said}");
    }
}

#[test]
fn the_chart_and_the_image_have_the_version_of_the_crate() {
    let read = |path| fs::read_to_string(project_file(path)).unwrap();
    let version = format!("appVersion: \"{}\"", env!("CARGO_PKG_VERSION"));
    assert!(read("packaging/helm/ebbtide/Chart.yaml").contains(&version));
    let builder = format!("BUILDER=rust:{}-", env!("CARGO_PKG_RUST_VERSION"));
    assert!(read("packaging/container/Containerfile").contains(&builder));
}
