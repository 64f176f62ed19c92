//! What a machine adds to its cluster: as much of a kubelet's and kubeadm's work as Cluster API looks for.

use serde_json::{Value, json};

const SYSTEM: &str = "kube-system";
const RBAC: &str = "rbac.authorization.k8s.io";
const NODE_READER: &str = "kubeadm:get-nodes";

pub const ETCD: &str = "etcd";
/// They start together.
pub const API_SERVER_COMPONENTS: [&str; 3] = ["kube-apiserver", "kube-controller-manager", "kube-scheduler"];

pub fn provider_id(machine: &str) -> String {
    format!("in-memory://{machine}")
}

pub fn node(machine: &str, is_control_plane: bool, version: &str) -> Value {
    let conditions = [
        ("Ready", "True", "KubeletReady"),
        ("MemoryPressure", "False", "KubeletHasSufficientMemory"),
        ("DiskPressure", "False", "KubeletHasNoDiskPressure"),
        ("PIDPressure", "False", "KubeletHasSufficientPID"),
    ];
    let conditions = conditions.map(|(name, status, reason)| json!({"type": name, "status": status, "reason": reason}));
    let labels = is_control_plane.then(|| json!({"node-role.kubernetes.io/control-plane": ""}));
    json!({
        "kind": "Node",
        "metadata": {"name": machine, "labels": labels},
        "spec": {"providerID": provider_id(machine)},
        "status": {"conditions": conditions, "nodeInfo": {"kubeletVersion": version}},
    })
}

pub fn pod(machine: &str, component: &str) -> Value {
    let labels = json!({"component": component, "tier": "control-plane"});
    json!({
        "kind": "Pod",
        "metadata": {"namespace": SYSTEM, "name": format!("{component}-{machine}"), "labels": labels},
        "spec": {"nodeName": machine, "containers": [{"name": component}]},
        "status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]},
    })
}

/// Those that belong to no one machine, and so stay when it goes.
pub fn of_the_cluster(version: &str) -> [Value; 9] {
    let namespace = |name| json!({"kind": "Namespace", "metadata": {"name": name}, "status": {"phase": "Active"}});
    let config_map =
        |name, data| json!({"kind": "ConfigMap", "metadata": {"namespace": SYSTEM, "name": name}, "data": data});
    let workload = |kind, name, image: &str| {
        json!({
            "kind": kind,
            "metadata": {"namespace": SYSTEM, "name": name, "labels": {"component": name}},
            "spec": {"template": {"spec": {"containers": [{"name": name, "image": image}]}}},
        })
    };
    [
        namespace("default"),
        namespace("kube-public"),
        namespace(SYSTEM),
        json!({
            "kind": "ClusterRole",
            "metadata": {"name": NODE_READER},
            "rules": [{"apiGroups": [""], "resources": ["nodes"], "verbs": ["get"]}],
        }),
        json!({
            "kind": "ClusterRoleBinding",
            "metadata": {"name": NODE_READER},
            "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": NODE_READER},
            "subjects": [{"apiGroup": RBAC, "kind": "Group", "name": "system:bootstrappers:kubeadm:default-node-token"}],
        }),
        config_map("kubeadm-config", json!({"ClusterConfiguration": ""})),
        config_map("coredns", json!({"Corefile": ""})),
        workload("DaemonSet", "kube-proxy", &format!("registry.k8s.io/kube-proxy:{version}")),
        workload("Deployment", "coredns", "registry.k8s.io/coredns/coredns:v1.10.1"),
    ]
}
