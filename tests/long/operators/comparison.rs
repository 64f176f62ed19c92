//! Takes the same steps against a native operator and its plugin, and demands the same objects after each.

use std::collections::BTreeMap;

use kubegraft_tests::{
    Cluster, Kind, Value, eventually, includes, json, key_of,
    operators::{NAMESPACE, Native, Operator, PLUGIN, Served},
};

pub struct Comparison {
    native: Native,
    native_cluster: Cluster,
    pub served: Served,
    kinds: Vec<Kind<'static>>,
}

impl Comparison {
    /// `kinds` are those that are compared.
    pub async fn start(operator: &Operator, kinds: &[Kind<'static>]) -> Self {
        let (module, program) = (operator.build(), operator.build_natively());
        let native_cluster = operator.cluster().await;
        let native = Native::start(operator, &program, &native_cluster, "").await;
        let served = Served::start(operator, &module).await;
        let sizes = [program, module].map(|file| file.metadata().unwrap().len() >> 20);
        println!("{}: the program and the module have {sizes:?} MiB", operator.source.display());
        Self { native, native_cluster, served, kinds: kinds.to_vec() }
    }

    fn clusters(&self) -> [&Cluster; 2] {
        [&self.native_cluster, &self.served.site.cluster]
    }

    /// The API server hears of a new webhook a moment after it has stored it, so this comes first.
    pub async fn refuses(&self, object: Value, reason: &str) {
        for cluster in self.clusters() {
            eventually("the object to be refused", async || match cluster.try_create(&object).await {
                Err(error) if error.to_string().contains(reason) => Ok(()),
                Err(error) => Err(error.to_string()),
                Ok(_) => {
                    cluster.delete_and_wait(Kind::of(&object), &key_of(&object)).await;
                    Err("it was created".to_owned())
                }
            })
            .await;
        }
    }

    pub async fn create(&self, object: Value) {
        for cluster in self.clusters() {
            cluster.create(object.clone()).await;
        }
    }

    pub async fn patch(&self, kind: Kind<'_>, key: &str, patch: Value) {
        for cluster in self.clusters() {
            cluster.patch(kind, key, patch.clone()).await;
        }
    }

    pub async fn delete(&self, kind: Kind<'_>, key: &str) {
        for cluster in self.clusters() {
            cluster.delete(kind, key).await;
        }
    }

    /// Waits until the object includes the pattern, or with null until it is gone, and then until all objects agree.
    pub async fn agree_on(&self, kind: Kind<'_>, key: &str, pattern: Value) {
        for cluster in self.clusters() {
            match pattern {
                Value::Null => cluster.wait_gone(kind, key).await,
                _ => drop(cluster.wait_for(kind, key, |object| includes(object, &pattern)).await),
            }
        }
        eventually("both clusters to hold the same", async || {
            let [native, plugin] = self.clusters();
            let (native, plugin) = (self.objects(native).await, self.objects(plugin).await);
            match native.keys().chain(plugin.keys()).find(|name| native.get(*name) != plugin.get(*name)) {
                Some(name) => {
                    Err(format!("{name}\nnative: {}\nplugin: {}", json!(native.get(name)), json!(plugin.get(name))))
                }
                None => Ok(()),
            }
        })
        .await;
    }

    /// Checks that the plugin has lacked no right, and is healthy.
    pub async fn end(self) {
        self.served.site.wait_reason(PLUGIN, "Degraded", "NoFailures").await;
        let log = self.served.host.logs(&json!({"level": "ERROR"}));
        assert!(log.iter().all(|line| !line.to_string().to_lowercase().contains("forbidden")), "{log:?}");
        assert_eq!(self.native.process.exit_status(), None);
    }

    async fn objects(&self, cluster: &Cluster) -> BTreeMap<String, Value> {
        let mut objects = BTreeMap::new();
        for kind in &self.kinds {
            for object in cluster.list(*kind, None).await {
                if object["metadata"]["namespace"].as_str().is_none_or(|namespace| namespace == NAMESPACE) {
                    objects.insert(format!("{kind:?} {}", key_of(&object)), comparable(object));
                }
            }
        }
        objects
    }
}

/// Leaves out times, UIDs and resourceVersions. Field managers stay, and so do the fields that each owns.
fn comparable(value: Value) -> Value {
    match value {
        Value::String(text) if text.parse::<jiff::Timestamp>().is_ok() => json!("a time"),
        Value::String(text) if text.len() == 36 && text.matches('-').count() == 4 => json!("a UID"),
        Value::Array(items) => items.into_iter().map(comparable).collect(),
        Value::Object(members) => {
            let kept = members.into_iter().filter(|(name, _)| !["resourceVersion", "scheduled-at"].contains(&&**name));
            let member = |(name, value): (String, Value)| match comparable(value) {
                Value::Array(mut entries) if name == "managedFields" => {
                    entries.sort_by_key(Value::to_string);
                    (name, entries.into())
                }
                value if name.starts_with(r#"k:{"uid""#) => ("an owner".to_owned(), value),
                value => (name, value),
            };
            kept.map(member).collect()
        }
        other => other,
    }
}
