//! Takes an operator's arguments, variables and files from its Deployment.

use std::{collections::BTreeMap, fs, path::Path};

use anyhow::{Result, bail};
use kubegraft_api::interface::{Process, expand};
use serde_json::{Value, json};

use super::{items, name_in, text};

/// The adapter's transport knows these two.
const API_SERVER: &str = "kubernetes.default.svc";
const TOKEN: &str = "kubegraft";
const ACCOUNT_FOLDER: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
const KUBECONFIG: &str = "/var/run/kubegraft/kubeconfig";

/// Each part is null if the YAML has no Deployment.
pub(super) struct Deployment<'a> {
    objects: &'a [Value],
    pod: &'a Value,
    container: &'a Value,
    /// Where the operator takes itself to be.
    pub namespace: &'a str,
}

impl<'a> Deployment<'a> {
    pub fn find(objects: &'a [Value]) -> Result<Self> {
        let all = Vec::from_iter(objects.iter().filter(|it| it["kind"] == "Deployment" || it["kind"] == "StatefulSet"));
        let containers = |it: &'a Value| items(&it["spec"]["template"]["spec"]["containers"]);
        let manager_of = |it: &'a Value| containers(it).find(|container| container["name"] == "manager");
        let with_manager = Vec::from_iter(all.iter().copied().filter(|it| manager_of(it).is_some()));
        let deployment = match (&all[..], &with_manager[..]) {
            ([], _) => &Value::Null,
            ([only], _) | (_, [only]) => only,
            _ => {
                let names = Vec::from_iter(all.iter().map(|it| name_in(it))).join(", ");
                bail!("its YAML has several Deployments: {names}; pass --rbac with YAML that has only this program's")
            }
        };
        let first = || containers(deployment).find(|container| container["name"] != "kube-rbac-proxy");
        let accounts = objects.iter().filter(|it| it["kind"] == "ServiceAccount");
        let namespace = [deployment].into_iter().chain(accounts).find_map(|it| it["metadata"]["namespace"].as_str());
        Ok(Self {
            objects,
            pod: &deployment["spec"]["template"]["spec"],
            container: manager_of(deployment).or_else(first).unwrap_or(&Value::Null),
            namespace: namespace.unwrap_or("default"),
        })
    }

    /// The name of its ServiceAccount, if there is a Deployment.
    pub fn account(&self) -> Option<&str> {
        self.pod.is_object().then(|| self.pod["serviceAccountName"].as_str().unwrap_or("default"))
    }

    /// Also returns the variables that must come from the config. `command` is the program of its image.
    pub fn process(&self, name: &str, command: &str, notes: &mut Vec<String>) -> (Process, Vec<String>) {
        let mut words = items(&self.container["command"]).map(|word| text(word).to_owned());
        let command = words.next().unwrap_or_else(|| command.to_owned());
        let args = words.chain(items(&self.container["args"]).map(|word| text(word).to_owned())).collect();
        let (mut env, secrets) = self.variables(name, notes);
        let own = [
            ("HOME", "/"),
            ("KUBECONFIG", KUBECONFIG),
            ("KUBERNETES_SERVICE_HOST", API_SERVER),
            ("KUBERNETES_SERVICE_PORT", "443"),
        ];
        env.extend(own.map(|(name, value)| (name.to_owned(), value.to_owned())));
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "home",
            "contexts": [{"name": "home", "context": {"cluster": "home", "user": "plugin", "namespace": self.namespace}}],
            "clusters": [{"name": "home", "cluster": {"server": format!("https://{API_SERVER}")}}],
            "users": [{"name": "plugin", "user": {"token": TOKEN}}],
        });
        let mut files = self.files(notes);
        files.insert(KUBECONFIG.to_owned(), kubeconfig.to_string());
        files.insert(format!("{ACCOUNT_FOLDER}/namespace"), self.namespace.to_owned());
        files.insert(format!("{ACCOUNT_FOLDER}/token"), TOKEN.to_owned());
        notes.push(format!("it takes its own namespace to be {}", self.namespace));
        (Process { command, args, env, files }, secrets)
    }

    fn config_map(&self, reference: &Value) -> Option<BTreeMap<String, String>> {
        let found =
            self.objects.iter().find(|it| it["kind"] == "ConfigMap" && it["metadata"]["name"] == reference["name"])?;
        Some(serde_json::from_value(found["data"].clone()).unwrap_or_default())
    }

    fn variables(&self, pod_name: &str, notes: &mut Vec<String>) -> (BTreeMap<String, String>, Vec<String>) {
        let (mut env, mut secrets) = (BTreeMap::new(), Vec::new());
        for source in items(&self.container["envFrom"]) {
            match self.config_map(&source["configMapRef"]) {
                Some(data) => env
                    .extend(data.into_iter().map(|(key, value)| (format!("{}{key}", text(&source["prefix"])), value))),
                None => notes.push(format!("it lacks the variables of {source}, unless the config's `env` has them")),
            }
        }
        for variable in items(&self.container["env"]) {
            let (name, from) = (text(&variable["name"]), &variable["valueFrom"]);
            let of_config_map =
                || self.config_map(&from["configMapKeyRef"])?.remove(text(&from["configMapKeyRef"]["key"]));
            let value = match text(&from["fieldRef"]["fieldPath"]) {
                _ if from.is_null() => Some(expand(text(&variable["value"]), &env)),
                "metadata.namespace" => Some(self.namespace.to_owned()),
                "metadata.name" => Some(pod_name.to_owned()),
                "spec.serviceAccountName" => self.account().map(str::to_owned),
                _ => of_config_map(),
            };
            let is_needed = |kind: &str| from[kind].is_object() && from[kind]["optional"] != true;
            match value {
                Some(value) => drop(env.insert(name.to_owned(), value)),
                None if is_needed("secretKeyRef") || is_needed("configMapKeyRef") => secrets.push(name.to_owned()),
                None => notes.push(format!("it lacks the variable {name}, unless the config's `env` has it")),
            }
        }
        (env, secrets)
    }

    fn files(&self, notes: &mut Vec<String>) -> BTreeMap<String, String> {
        let mut files = BTreeMap::new();
        for mount in items(&self.container["volumeMounts"]) {
            let path = text(&mount["mountPath"]).trim_end_matches('/');
            let volume = items(&self.pod["volumes"]).find(|volume| volume["name"] == mount["name"]);
            let source = volume.map_or(&Value::Null, |volume| &volume["configMap"]);
            let secret = volume.map_or("", |volume| text(&volume["secret"]["secretName"]));
            if [path, secret].iter().any(|name| name.contains("serving-cert") || name.contains("webhook"))
                && !secret.is_empty()
            {
                // Some operators wait until these exist.
                files.extend(["ca.crt", "tls.crt", "tls.key"].map(|name| (format!("{path}/{name}"), String::new())));
                notes.push(format!("the certificate's files in {path} are empty"));
                continue;
            }
            let Some(mut data) = self.config_map(source) else {
                notes.push(format!("it lacks the volume at {path}, apart from what the config's `files` put there"));
                continue;
            };
            if source["items"].is_array() {
                let chosen =
                    |item: &Value| Some((text(&item["path"]).to_owned(), data.get(text(&item["key"]))?.clone()));
                data = items(&source["items"]).filter_map(chosen).collect();
            }
            match mount["subPath"].as_str() {
                Some(name) => files.extend(data.remove(name).map(|content| (path.to_owned(), content))),
                None => files.extend(data.into_iter().map(|(name, content)| (format!("{path}/{name}"), content))),
            }
        }
        files
    }
}

/// Returns the program that its image runs, whose name is the field manager of its writes.
pub(super) fn default_command(dir: &Path, main: &str) -> String {
    let dockerfile = fs::read_to_string(dir.join("Dockerfile")).unwrap_or_default();
    let entrypoint = dockerfile.lines().filter_map(|line| line.trim().strip_prefix("ENTRYPOINT")).next_back();
    let program = entrypoint.and_then(|words| serde_json::from_str::<Vec<String>>(words).ok()?.into_iter().next());
    // ko and `go install` name a program after its folder.
    program.unwrap_or_else(|| format!("/{}", main.split_once("/cmd/").map_or("manager", |(_, name)| name)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_has_what_the_pod_would_have_or_says_what_it_lacks() {
        let container = json!({
            "name": "manager",
            "command": ["/bin/operator", "run"],
            "args": ["--in=$(WHERE)"],
            "envFrom": [{"prefix": "X_", "configMapRef": {"name": "settings"}}],
            "env": [
                {"name": "WHERE", "valueFrom": {"fieldRef": {"fieldPath": "metadata.namespace"}}},
                {"name": "URL", "value": "https://a.$(WHERE).svc"},
                {"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "s", "key": "k"}}},
                {"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}},
            ],
            "volumeMounts": [
                {"name": "config", "mountPath": "/etc/one.yaml", "subPath": "a"},
                {"name": "config", "mountPath": "/etc/all/"},
                {"name": "certs", "mountPath": "/certs"},
            ],
        });
        let pod = json!({"containers": [{"name": "sidecar"}, container], "volumes": [{"name": "config", "configMap": {"name": "settings"}}]});
        let objects = [
            json!({"kind": "Deployment", "metadata": {"namespace": "ops"}, "spec": {"template": {"spec": pod}}}),
            json!({"kind": "ConfigMap", "metadata": {"name": "settings"}, "data": {"a": "1"}}),
        ];
        let mut notes = Vec::new();
        let (process, secrets) = Deployment::find(&objects).unwrap().process("operator", "/manager", &mut notes);
        assert_eq!(
            (process.command, process.args),
            ("/bin/operator".into(), vec!["run".into(), "--in=$(WHERE)".into()])
        );
        assert_eq!(
            (&*process.env["URL"], &*process.env["X_a"], secrets),
            ("https://a.ops.svc", "1", vec!["TOKEN".into()])
        );
        assert_eq!([&process.files["/etc/one.yaml"], &process.files["/etc/all/a"]], ["1", "1"]);
        assert!(notes[0].contains("variable NODE") && notes[1].contains("volume at /certs"), "{notes:?}");
    }
}
