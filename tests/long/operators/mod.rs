//! Other people's controller-runtime operators, built from untouched source, each beside its own native program.

mod comparison;
mod native;
mod scenarios;
mod source;
mod upgrade;

use std::path::{Path, PathBuf};

use kubegraft_tests::{Cluster, Host, Installation, Kind, Value, json, manifests, webhooks::Service};

/// An operator, and what differs in how it is built and started.
struct Operator {
    source: PathBuf,
    main: &'static str,
    /// The kustomization or the chart that deploys it.
    yaml: &'static str,
    /// The name of its program in its image.
    program: &'static str,
    /// Returns the arguments of the native program, given its webhook port and the folder of its certificate.
    native_args: fn(u16, &Path) -> Vec<String>,
    native_env: Vec<(&'static str, &'static str)>,
    config: Value,
    /// The namespaces and the CRDs of others that it needs.
    prerequisites: Vec<Value>,
}

impl Operator {
    fn of_kubebuilder(source: PathBuf, main: &'static str, native_args: fn(u16, &Path) -> Vec<String>) -> Self {
        let (native_env, config, prerequisites) = (Vec::new(), json!({}), Vec::new());
        Self {
            source,
            main,
            yaml: "config/default",
            program: "manager",
            native_args,
            native_env,
            config,
            prerequisites,
        }
    }

    async fn cluster(&self) -> Cluster {
        let cluster = Cluster::dedicated().await;
        for object in self.prerequisites.iter().cloned() {
            match object["kind"] == "Namespace" {
                true => drop(cluster.create(object).await),
                false => cluster.install_crd(object).await,
            }
        }
        cluster.create(namespace(NAMESPACE)).await;
        cluster
    }
}

/// Where each scenario plays.
const NAMESPACE: &str = "play";
const PLUGIN: &str = "operator";

fn namespace(name: &str) -> Value {
    Kind::NAMESPACE.object(name, json!({}))
}

/// A plugin under `serve`, with the rights that `manifests` gives it and the chart's memory budget.
struct Served {
    site: Installation,
    service: Service,
    host: Host,
}

impl Served {
    async fn start(operator: &Operator, module: &Path) -> Self {
        let site = Installation::new(&operator.cluster().await).await;
        let service = Service::new(&site).await;
        let folder = ["--plugin-dir".as_ref(), module.parent().unwrap()];
        let host = Service::replica(&site).args(folder).args(["--log-level=info"]).spawn();
        let served = Self { site, service, host };
        served.apply(operator, module).await;
        served.service.add(&served.host).await;
        served.site.wait_current(PLUGIN).await;
        served
    }

    async fn apply(&self, operator: &Operator, module: &Path) {
        let path = module.file_name().unwrap().to_str().unwrap();
        let flags =
            ["--name", PLUGIN, "--path", path, "--namespace", &self.site.namespace, "--set=rollout.interval=1s"];
        self.site.apply(self.service.with_port(manifests(module, &operator.config, &flags))).await;
    }
}
