# Runs the guest.
apiVersion: kubegraft.io/v1alpha1
kind: Plugin
metadata: {name: released, namespace: $NAMESPACE}
spec:
  source:
    file: {path: released.wasm}
  serviceAccountName: released
  config: {site: "$SITE"}
  grants:
    network: [{url: "$SITE"}, {cidr: 127.0.0.1/32, port: 1}]
    listen: [{bind: 127.0.0.1, ports: {min: 20000, max: 24000}}]
    charts: [{repo: "http://127.0.0.1:1/charts"}]
  limits: {memory: 32Mi, state: 1Mi, cpuTime: 10s, timeout: 1m, workers: 1, writesPerSecond: 50}
  rollout: {steps: [10, 50], interval: 10m}
  record: All
---
# Has the other fields, and a status from which a host can tell what ran and what to clean up.
apiVersion: kubegraft.io/v1alpha1
kind: Plugin
metadata: {name: every-field, namespace: $NAMESPACE}
spec:
  source:
    oci: {ref: "127.0.0.1/a:1", pullSecret: login, plainHTTP: true, caBundle: a, publicKeys: [a]}
  serviceAccountName: every-field
  allowMissingRights: true
  namespaces: [a]
  config: {a: [1]}
  configFrom: [{key: auth.token, secretKeyRef: {name: a, key: token}}]
  grants:
    clusters: [{name: a, kubeconfigSecret: {name: a, key: kubeconfig}}]
    network: [{url: "https://*.a.invalid"}, {cidr: 203.0.113.0/24, port: 6443}]
    listen: [{bind: 127.0.0.1, ports: {min: 20000, max: 24000}}]
    charts: [{repo: "https://charts.invalid"}]
  limits: {memory: 64Mi, state: 16Mi, cpuTime: 10s, timeout: 2m, workers: 4, writesPerSecond: 50}
  rollout: {steps: [10, 50], interval: 10m, rollback: true, toleratedFailures: 1}
  mode: DryRun
  record: Failures
  suspend: true
  logLevel: debug
status:
  active:
    digest: sha256:1111111111111111111111111111111111111111111111111111111111111111
    version: "1"
    generation: 1
    spec:
      source:
        configMap: {name: a, key: plugin.wasm}
      serviceAccountName: every-field
  resolved: {generation: 1, ref: "127.0.0.1/a:1@sha256:2222222222222222222222222222222222222222222222222222222222222222"}
  rollout:
    phase: RolledBack
    digest: sha256:3333333333333333333333333333333333333333333333333333333333333333
    configHash: "4444444444444444"
    version: "2"
    generation: 1
    percent: 10
    reconciled: 1
    since: "2026-01-01T00:00:00Z"
    message: it trapped
  finalizers:
    - {name: a.invalid/a, apiVersion: v1, kind: ConfigMap}
    - {name: a.invalid/b, apiVersion: v1, kind: Secret, cluster: a, namespace: a}
