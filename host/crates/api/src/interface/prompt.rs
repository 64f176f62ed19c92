//! Describes a plugin's manifest as a permission prompt.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Capabilities, Controller, FailurePolicy, Info, Limits, Listen, Manifest, Operation, Process, Rule, Verb, Watch,
    Webhook, WebhookKind,
};
use crate::model::printable;

/// Without a manifest, only what needs no config is shown.
pub fn render(info: &Info, digest: &str, manifest: Option<&Manifest>) -> String {
    let heading = [format!("{} {}", info.name, info.version), info.description.clone(), digest.to_owned()];
    let mut text: String =
        heading.iter().filter(|line| !line.is_empty()).map(|line| format!("{}\n", printable(line))).collect();
    let mut section = |title: &str, lines: Vec<String>| {
        if !lines.is_empty() {
            text += &format!("\n{title}\n");
            text.extend(lines.iter().map(|line| format!("  {}\n", printable(line))));
        }
    };
    if let Some(manifest) = manifest {
        section("It watches:", manifest.controllers.iter().flat_map(watches).collect());
        section("It intercepts:", interceptions(manifest));
        section("It asks to:", permissions(&manifest.rules));
        section("Take care:", cautions(manifest));
        section("It needs you to grant:", grants(manifest));
        let finalizers = manifest.finalizers.iter();
        section(
            "It holds up deletion with:",
            finalizers.map(|f| format!("the finalizer {} on {} objects", f.name, f.kind)).collect(),
        );
        let Limits { memory, cpu_time, timeout, state } = manifest.limits;
        let more = if manifest.limits == Limits::default() { "" } else { " (not the defaults)" };
        let limits =
            format!("{memory} of memory, {cpu_time} of CPU and {timeout} in all for each call; {state} of state{more}");
        section("It may use:", vec![limits]);
        let lease = manifest.waits_for_lease.iter();
        section("It does not start while:", lease.map(|name| format!("a program holds the Lease {name}")).collect());
        section("It notes that:", manifest.notes.clone());
    }
    section("It starts with:", info.process.iter().flat_map(process).collect());
    section("It brings the CRDs:", info.crd_names().map(str::to_owned).collect());
    section("Its config takes:", config_keys(info));
    if manifest.is_some() {
        text += "\nIt can reach nothing else: no other objects, files, environment or network.\n";
    }
    text
}

/// These are what it was built with. The config's values may be secret.
fn process(Process { command, args, env, files }: &Process) -> Vec<String> {
    let command = format!("the command {}", [std::slice::from_ref(command), args].concat().join(" "));
    let env = env.iter().map(|(name, value)| format!("the variable {name}={value}"));
    [command].into_iter().chain(env).chain(files.keys().map(|path| format!("the file {path}"))).collect()
}

fn watches(controller: &Controller) -> Vec<String> {
    let describe = |watch: &Watch| {
        let details = [
            Some(place(watch.cluster.as_deref(), watch.namespace.as_deref())),
            (!watch.label_selector.is_empty()).then(|| format!("with the labels {}", watch.label_selector)),
            (!watch.field_selector.is_empty()).then(|| format!("where {}", watch.field_selector)),
            watch.metadata_only.then(|| "metadata only".to_owned()),
            watch.optional.then(|| "if the cluster has that kind".to_owned()),
        ];
        format!("{} {}", watch.kind(), details.into_iter().flatten().collect::<Vec<_>>().join(", "))
    };
    let Controller { name, primary, workers, .. } = controller;
    let first = match primary.is_none() {
        true => (!controller.watches.is_empty())
            .then(|| format!("for its controller {name}, which has no kind of its own,")),
        false => Some(format!("{}, which its controller {name} reconciles {workers} at a time", describe(primary))),
    };
    first.into_iter().chain(controller.watches.iter().map(|watch| format!("  and {}", describe(watch)))).collect()
}

/// A line for each webhook.
pub fn interceptions(manifest: &Manifest) -> Vec<String> {
    let describe = |webhook: &Webhook| {
        let requests = webhook.rules.iter().map(|rule| {
            let operations = rule.operations.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
            let operations = if rule.operations.contains(&Operation::Any) { "every request" } else { &operations };
            let resources = rule.qualified_resources().collect::<Vec<_>>().join(", ");
            format!("{operations} of {resources} as {}", rule.api_versions.join(" or "))
        });
        let details = [
            (!webhook.namespace_selector.is_empty())
                .then(|| format!(" in namespaces with {}", webhook.namespace_selector)),
            (!webhook.object_selector.is_empty()).then(|| format!(" with the labels {}", webhook.object_selector)),
        ];
        let conditions = webhook.match_conditions.iter().map(|condition| format!(" if {}", condition.expression));
        format!(
            "{}{}, which its webhook {} may {}; with no answer in {}, the request {}",
            requests.collect::<Vec<_>>().join(" and "),
            details.into_iter().flatten().chain(conditions).collect::<String>(),
            webhook.name,
            if webhook.kind == WebhookKind::Mutating { "change or deny" } else { "deny" },
            webhook.timeout,
            if webhook.failure_policy == FailurePolicy::Fail { "fails" } else { "goes on" },
        )
    };
    let conversions = manifest.conversions.iter();
    let conversions =
        conversions.map(|it| format!("every {it}, which it converts between {}", it.versions.join(" and ")));
    manifest.webhooks.iter().map(describe).chain(conversions).collect()
}

fn place(cluster: Option<&str>, namespace: Option<&str>) -> String {
    match (cluster, namespace) {
        (None, None) => "across the whole cluster".to_owned(),
        (None, Some(namespace)) => format!("in the namespace {namespace}"),
        (Some(cluster), None) => format!("across the whole cluster \"{cluster}\""),
        (Some(cluster), Some(namespace)) => format!("in the namespace {namespace} of the cluster \"{cluster}\""),
    }
}

/// One line for each resource in each place, however many rules name it.
fn permissions(rules: &[Rule]) -> Vec<String> {
    let mut places = BTreeMap::<String, BTreeMap<String, BTreeSet<Verb>>>::new();
    for rule in rules {
        let resources = places.entry(place(rule.cluster.as_deref(), rule.namespace.as_deref())).or_default();
        for group in &rule.api_groups {
            for resource in rule.resources.iter().chain(&rule.kinds) {
                resources.entry(subject(group, resource, &rule.resource_names)).or_default().extend(&rule.verbs);
            }
        }
    }
    let lines = places.into_iter().flat_map(|(place, resources)| {
        let lines = resources.into_iter().map(|(subject, verbs)| format!("  {} {subject}", actions(&verbs)));
        [format!("{place},")].into_iter().chain(lines)
    });
    lines.collect()
}

fn subject(group: &str, resource: &str, names: &[String]) -> String {
    let (resource, part) = resource
        .split_once('/')
        .map_or((resource, String::new()), |(resource, sub)| (resource, format!("the {sub} of ")));
    let resource = if resource == "*" { "everything" } else { resource };
    let group = match group {
        "" => String::new(),
        "*" => " (any API group)".to_owned(),
        group => format!(" ({group})"),
    };
    let names = if names.is_empty() { String::new() } else { format!(" named {}", names.join(" or ")) };
    format!("{part}{resource}{group}{names}")
}

fn actions(verbs: &BTreeSet<Verb>) -> String {
    let word = |verb: &Verb| match verb {
        Verb::Get | Verb::List | Verb::Watch => "read",
        Verb::Create => "create",
        Verb::Update | Verb::Patch => "change",
        Verb::Delete | Verb::DeleteCollection => "delete",
        Verb::Bind => "bind",
        Verb::Escalate => "escalate",
        Verb::Use => "use",
        Verb::Approve => "approve for",
        Verb::Sign => "sign for",
        Verb::Attest => "attest for",
        Verb::Impersonate => "impersonate",
        Verb::Any => "do anything to",
    };
    let mut words: Vec<&str> =
        verbs.iter().filter(|verb| **verb == Verb::Any || !verbs.contains(&Verb::Any)).map(word).collect();
    words.dedup();
    match words.split_last() {
        Some((last, others)) if !others.is_empty() => format!("{} and {last}", others.join(", ")),
        _ => words.concat(),
    }
}

/// Rights that allow more than they seem to. Each has a group, its resources and kinds, the verbs, and the warning.
const POWERFUL_RIGHTS: [(&str, &str, &[Verb], &str); 8] = [
    // A write is answered with the whole object.
    ("", "secrets Secret", &[Verb::Get, Verb::List, Verb::Watch, Verb::Patch, Verb::Delete], "it can read Secrets"),
    ("", "serviceaccounts/token ServiceAccount/token", WRITE, "it can get the tokens of ServiceAccounts"),
    (
        "",
        "pods Pod pods/ephemeralcontainers Pod/ephemeralcontainers replicationcontrollers ReplicationController",
        WRITE,
        RUNS_PODS,
    ),
    (
        "apps",
        "deployments Deployment statefulsets StatefulSet daemonsets DaemonSet replicasets ReplicaSet",
        WRITE,
        RUNS_PODS,
    ),
    ("batch", "jobs Job cronjobs CronJob", WRITE, RUNS_PODS),
    (
        "rbac.authorization.k8s.io",
        "roles Role rolebindings RoleBinding clusterroles ClusterRole clusterrolebindings ClusterRoleBinding",
        WRITE,
        "it can hand out rights",
    ),
    (
        "admissionregistration.k8s.io",
        "mutatingwebhookconfigurations MutatingWebhookConfiguration validatingwebhookconfigurations ValidatingWebhookConfiguration",
        WRITE,
        "it can intercept writes",
    ),
    (
        "apiextensions.k8s.io",
        "customresourcedefinitions CustomResourceDefinition",
        WRITE,
        "it can redefine custom kinds",
    ),
];
const WRITE: &[Verb] = &[Verb::Create, Verb::Update, Verb::Patch];
const RUNS_PODS: &str = "it can run pods, and through them use any ServiceAccount or Secret";

fn cautions(manifest: &Manifest) -> Vec<String> {
    let mut cautions = BTreeSet::new();
    for rule in &manifest.rules {
        for (group, names, verbs, caution) in POWERFUL_RIGHTS {
            let is_named = |pattern: &String| {
                pattern.starts_with('*') && pattern != "*/status" || names.split(' ').any(|name| name == pattern)
            };
            if rule.api_groups.iter().any(|pattern| pattern == "*" || pattern == group)
                && rule.resources.iter().chain(&rule.kinds).any(is_named)
                && rule.verbs.iter().any(|verb| *verb == Verb::Any || verbs.contains(verb))
            {
                cautions.insert(format!("{caution} {}", place(rule.cluster.as_deref(), rule.namespace.as_deref())));
            }
        }
    }
    for (webhook, rule) in manifest.webhooks.iter().flat_map(|it| it.rules.iter().map(move |rule| (it, rule))) {
        let covers = |group, plural| rule.operations.iter().any(|it| rule.covers(*it, group, plural, "", |_, _| true));
        if covers("", "secrets") {
            cautions.insert(format!("its webhook {} is shown the Secrets that are written", webhook.name));
        }
        for (group, names, verbs, caution) in POWERFUL_RIGHTS {
            let can_change = webhook.kind == WebhookKind::Mutating && verbs == WRITE;
            if can_change && names.split(' ').any(|name| covers(group, name)) {
                cautions.insert(format!("{caution}, by changing others' requests"));
            }
        }
    }
    for conversion in &manifest.conversions {
        cautions.insert(format!("its account can patch every {conversion}, which the host does when you remove it"));
    }
    cautions.into_iter().collect()
}

fn grants(manifest: &Manifest) -> Vec<String> {
    let Capabilities { clusters, network, connect, charts, listen } = &manifest.capabilities;
    let clusters = clusters.iter().map(|name| format!("another cluster: --cluster {name}=KUBECONFIG"));
    let network = network.iter().map(|origin| format!("HTTP requests: --allow-network {origin}"));
    let connect =
        connect.then(|| "clusters that it finds credentials for: --allow-network with their addresses".to_owned());
    let charts = charts.iter().map(|repo| format!("Helm charts, installed within its rights: --allow-chart {repo}"));
    let listen = listen.as_ref().map(|&Listen { ports, optional }| {
        let need = if optional { ", which it can do without" } else { "" };
        format!("ports to serve HTTP on{need}: --allow-listen ADDR:{ports}")
    });
    clusters.chain(network).chain(connect).chain(charts).chain(listen).collect()
}

fn config_keys(info: &Info) -> Vec<String> {
    let Some(schema) = &info.config_schema else { return Vec::new() };
    let describe = |key: &str| {
        let required = schema["required"].as_array().is_some_and(|required| required.iter().any(|name| name == key));
        let about =
            schema["properties"][key]["description"].as_str().map(|about| format!(": {}", about.replace('\n', " ")));
        format!("{key}{}{}", if required { " (required)" } else { "" }, about.unwrap_or_default())
    };
    info.config_keys().into_iter().map(describe).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_manifest_reads_as_a_prompt() {
        let info = json!({"name": "copier", "version": "1.0", "description": "Copies.\u{1b}[8m"});
        let manifest = json!({
            "manifestVersion": 1,
            "controllers": [{"name": "copy", "primary": {"apiVersion": "v1", "kind": "Secret", "labelSelector": "copy"}}],
            "rules": [
                {"apiGroups": [""], "resources": ["secrets"], "verbs": ["list", "watch"]},
                {"apiGroups": [""], "resources": ["secrets"], "verbs": ["patch", "delete"]},
                {"cluster": "edge", "namespace": "a", "apiGroups": ["x.io"], "kinds": ["B/status"], "resourceNames": ["c"], "verbs": ["get", "*"]},
            ],
            "capabilities": {"clusters": ["edge"], "listen": {"ports": {"min": 80, "max": 81}, "optional": true}},
            "limits": {"memory": "1Gi"},
        });
        let manifest = Manifest::parse(manifest.to_string().as_bytes()).unwrap();
        let expected = r#"copier 1.0
Copies.\u{1b}[8m
sha256:0

It watches:
  Secret (v1) across the whole cluster, with the labels copy, which its controller copy reconciles 4 at a time

It asks to:
  across the whole cluster,
    read, change and delete secrets
  in the namespace a of the cluster "edge",
    do anything to the status of B (x.io) named c

Take care:
  it can read Secrets across the whole cluster

It needs you to grant:
  another cluster: --cluster edge=KUBECONFIG
  ports to serve HTTP on, which it can do without: --allow-listen ADDR:80-81

It may use:
  1Gi of memory, 10s of CPU and 2m in all for each call; 16Mi of state (not the defaults)

It can reach nothing else: no other objects, files, environment or network.
"#;
        assert_eq!(render(&serde_json::from_value(info).unwrap(), "sha256:0", Some(&manifest)), expected);
    }
}
