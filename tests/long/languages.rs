//! What the author of a plugin does, in each language, outside the checkout.

use std::{fs, path::PathBuf, process::Command, time::Duration};

use kubegraft_devtools::{self as devtools, Tool};
use kubegraft_tests::{
    Host, Language, Module, Scaffold, Value, component, conformance, eventually, eventually_within, json, project,
    succeed, webhooks::run_gadgets,
};

/// A build shares the machine with the other languages'.
const BUILDS_WITHIN: Duration = Duration::from_secs(1200);

macro_rules! each_language {
    ($($module:ident: $language:expr),*) => {$(
        mod $module {
            use super::*;

            #[test]
            fn a_new_project_passes_its_unit_test() {
                let report = Scaffold::new($language).unit_test();
                assert!(has_a_passed_test(&report), "{report}");
            }

            #[tokio::test]
            async fn a_new_project_builds_runs_and_swaps_on_save() {
                develop($language).await;
            }

            #[tokio::test]
            async fn the_sdk_conforms() {
                conformance::run(&$language.conformance_guest()).await;
            }

            #[tokio::test]
            async fn the_sdk_serves_webhooks() {
                serve_gadgets(stringify!($module)).await;
            }

            #[tokio::test]
            async fn the_sdk_walks_a_list_larger_than_its_memory() {
                conformance::walk(&$language.conformance_guest()).await;
            }
        }
    )*};
}

each_language!(rust: Language::RUST, go: Language::GO, python: Language::PYTHON, js: Language::JS);

async fn serve_gadgets(language: &str) {
    if language == "rust" {
        return run_gadgets(&component("gadget"), json!({})).await;
    }
    for reuse in [false, true] {
        run_gadgets(&project(&format!("tests/conformance/gadget/{language}")), json!({"reuse": reuse})).await;
    }
}

/// Here rather than in lint, because it compiles the SDK's dependencies once more.
#[test]
fn a_new_rust_project_passes_clippy() {
    let project = Scaffold::new(Language::RUST);
    succeed(project.inside(devtools::cargo()).args(["clippy", "--all-targets", "--", "--deny=warnings"]));
}

/// Each runner also succeeds when it finds no test. These are Cargo's and pytest's, Go's, and Node's words.
fn has_a_passed_test(report: &str) -> bool {
    let words: Vec<&str> = report.split_whitespace().collect();
    let is_some = |word: &str| word.parse().is_ok_and(|count: u32| count > 0);
    words.windows(2).any(|pair| match pair {
        [count, "passed" | "passed;"] | ["pass", count] => is_some(count),
        pair => pair == ["---", "PASS:"],
    })
}

async fn develop(language: Language) {
    let project = Scaffold::new(language);
    let component = project.build();
    assert_eq!(component, project.path("dist/door-sign.wasm"));
    let report = succeed(&mut project.kubegraft(&["dev", "dist/door-sign.wasm", "--", "./e2e.sh"]));
    assert!(report.contains("ok: Hello, "), "{report}");

    let dev = Dev::start(&project).await;
    dev.expect_greeting("first", "Hello, first!").await;

    dev.kubectl(&["create", "configmap", "taken"]);
    dev.create("taken");
    dev.host.wait_error("default/taken", "rename one").await;
    assert_eq!(dev.kubectl(&["get", "configmap", "taken", "--output=jsonpath={.metadata.ownerReferences}"]), "");

    project.edit("Hello", "Howdy");
    let swapped = wait_message(&dev.host, "plugin swapped").await;
    dev.expect_greeting("first", "Howdy, first!").await;

    let source = project.path(language.source);
    fs::write(&source, fs::read_to_string(&source).unwrap() + "\n)(\n").unwrap();
    wait_message(&dev.host, "the build failed, and the last version keeps running").await;
    let file_name = language.source.rsplit('/').next().unwrap();
    assert!(dev.host.log_tail().contains(file_name), "the compiler's message must be shown");
    dev.expect_greeting("second", "Howdy, second!").await;
    assert_eq!(Module::from(&component).digest(), swapped["digest"]);

    assert!(dev.host.stop().await.success());
    assert!(!dev.kubeconfig.exists());
}

/// `kubegraft dev` in a project, and its user's kubectl.
struct Dev {
    host: Host,
    kubectl: PathBuf,
    kubeconfig: PathBuf,
    manifest: PathBuf,
}

impl Dev {
    async fn start(project: &Scaffold) -> Self {
        let host = Host::from_command(project.kubegraft(&["dev", "--log-format=json"]));
        let up = wait_message(&host, "the control plane is up").await;
        let kubeconfig = up["message"].as_str().unwrap().split_once("KUBECONFIG=").unwrap().1.into();
        wait_message(&host, "plugin started").await;
        let manifest = host.dir().join("object.json");
        Self { host, kubectl: Tool::Kubectl.locate().await.unwrap(), kubeconfig, manifest }
    }

    fn kubectl(&self, args: &[&str]) -> String {
        succeed(Command::new(&self.kubectl).env("KUBECONFIG", &self.kubeconfig).args(args))
    }

    /// Makes sure of an object that greets its own name.
    fn create(&self, name: &str) {
        let spec = json!({"name": name});
        let object = json!({"apiVersion": "example.com/v1", "kind": "DoorSign", "metadata": spec, "spec": spec});
        fs::write(&self.manifest, object.to_string()).unwrap();
        self.kubectl(&["apply", "--filename", self.manifest.to_str().unwrap()]);
    }

    async fn expect_greeting(&self, name: &str, greeting: &str) {
        self.create(name);
        eventually(greeting, async || {
            let seen = self.kubectl(&["get", "doorsigns", name, "--output=jsonpath={.status.greeting}"]);
            if seen == greeting { Ok(()) } else { Err(seen) }
        })
        .await;
        assert_eq!(self.kubectl(&["get", "configmap", name, "--output=jsonpath={.data.greeting}"]), greeting);
    }
}

/// The first line whose message begins so. A build that fails instead ends the wait.
async fn wait_message(host: &Host, start: &str) -> Value {
    eventually_within(BUILDS_WITHIN, start, async || {
        let lines = host.logs(&json!({}));
        let find = |start| lines.iter().find(|line| line["message"].as_str().is_some_and(|it| it.starts_with(start)));
        find(start).cloned().ok_or_else(|| {
            assert_eq!((find("the build failed"), find("revision rejected"), host.exit_status()), (None, None, None));
            "no such line"
        })
    })
    .await
}
