# Build the image from deploy/Dockerfile, and name the place that you pushed it to.
image:
  repository: kubegraft
  # Default: the chart's appVersion.
  tag: ""
  # sha256:..., used in place of the tag.
  digest: ""
  # What it was built for: pods run only on such nodes. Empty for an image with every node's platform.
  architecture: amd64
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Names everything that the release owns. Default: the release's name, with -kubegraft if it lacks that.
fullnameOverride: ""

# The plugins in the image. Each that is enabled gets its CRDs, a ServiceAccount, least RBAC and a
# Plugin, as `kubegraft manifests` prints them. Each takes:
#   allowMissingRights, config, configFrom, deletionPolicy, grants, limits, logLevel, mode, record, suspend
#             as in a Plugin's spec. A list under grants replaces the one that the plugin would get
#   rollout   as in a Plugin's spec: allowDeletes, interval, namespaces, rollback, steps, toleratedFailures
#   labels    for the Plugin
#   crds      false if the cluster has them from elsewhere
#   module    which of the four to run, for a further entry under a name of your own
plugins:
  # Needs config, and a kubeconfig in the Secret catapult-service. Set plural if that of
  # managementCluster.kind is irregular.
  catapult:
    enabled: false
  # Needs config.host. Its API servers stay on the pod's loopback unless grants.listen says otherwise.
  inmemory-cluster:
    enabled: false
  kubeflex-vcluster:
    enabled: false
  virtualcluster:
    enabled: false

# One replica leads. The others stand by, with every plugin compiled and every cache synced.
replicas: 2
leaderElection:
  leaseDuration: 15s
  renewDeadline: 10s
  retryPeriod: 2s

# A label selector, such as team=a: this release runs only the Plugins that match. Releases that
# share a namespace need selectors that no Plugin matches two of.
selector: ""
# Lets users with the edit or admin role in a namespace run `kubegraft why` and `kubegraft requeue`
# for its objects. It takes two ClusterRoles, which cover only Inquiries.
tenantInquiries: true
# cosign public keys in PEM. With any, every module but those in /plugins must be signed by one.
requireSignature: []

# text or json.
logFormat: json
# debug, info, warn or error.
logLevel: info
# How many calls may run at once, over all plugins. Default: the host's.
maxCalls: null
# How long a new pod stays unready while it cannot load a plugin that the leader runs, in whole
# seconds, minutes or hours. Until then, a rolling update keeps the old pods.
readyTimeout: 15m
# How long calls in flight have to finish when a pod stops, in whole seconds.
shutdownTimeout: 20s

# The memory limit is the host's budget. Plugins, their caches, the compiler and helm take turns within it.
resources:
  requests: {cpu: 100m, memory: 256Mi}
  limits: {memory: 4Gi}
# The most that compiling one module may take. The memory limit may allow less.
compileMemory: 2Gi

serviceAccount:
  annotations: {}
podAnnotations: {}
podLabels: {}
# The user comes from the image. An fsGroup is not needed, and does no harm.
podSecurityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}

priorityClassName: ""
nodeSelector:
  kubernetes.io/os: linux
tolerations: []
affinity: {}
# Default: prefer different nodes.
topologySpreadConstraints: []
podDisruptionBudget:
  enabled: true

extraArgs: []
extraEnv: []
extraVolumes: []
# A volume mounted below /plugins adds modules for Plugins with a file source.
extraVolumeMounts: []

metrics:
  # Serves /metrics over HTTPS, to the callers that the API server allows to get that URL. This needs
  # a ClusterRole. false serves plain HTTP to anyone.
  secure: true
  # A Secret with tls.crt and tls.key for <fullname>-metrics.<namespace>.svc, and with the ca.crt that
  # the ServiceMonitor is to verify them by. Default: a self-signed certificate, which is not verified.
  certSecret: ""
# The plugins' admission and conversion webhooks. By default the host makes and rotates its own certificate.
webhooks:
  # A Secret with tls.crt, tls.key and ca.crt for <fullname>-webhooks.<namespace>.svc, to use instead.
  certSecret: ""
  # A cert-manager issuer to get that Secret from, such as {kind: ClusterIssuer, name: internal}.
  issuerRef: {}
  # A Secret whose ca.crt has signed the API server's client certificate. With it, no other client can connect.
  clientCaSecret: ""
  # A ValidatingAdmissionPolicy that lets the host change only the CA bundle and the path of a webhook.
  admissionPolicy: true

# For the Prometheus Operator.
serviceMonitor:
  enabled: false
  interval: 30s
  # A Secret whose key `token` holds the token to scrape with. Default: that of Prometheus's own pod.
  tokenSecret: ""
  labels: {}
# The alerts in alerts.yaml, for the Prometheus Operator.
prometheusRule:
  enabled: false
  labels: {}
  # Added to every alert, for routing.
  alertLabels: {}
  # The names of alerts to leave out.
  disabled: []
  # The label matchers that pick this release's series. Default: those for the ServiceMonitor's labels,
  # namespace="<namespace>", job="<fullname>-metrics".
  selector: ""
# A ConfigMap with dashboard.json, for Grafana's sidecar.
dashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"
  annotations: {}

# OpenTelemetry traces of reconciles. Set any other OTEL_ variable in extraEnv.
tracing:
  # A collector's OTLP/HTTP address, such as http://collector.monitoring:4318. Default: no traces.
  endpoint: ""
  # The share of reconciles to trace, from 0 to 1.
  sampleRatio: 1
  # A Secret whose key `headers` holds the headers to send, as in authorization=Bearer%20TOKEN.
  headersSecret: ""

# Limits the traffic of the host's pods, and so of all plugins. A list that ends in From or To holds the
# peers of a NetworkPolicy's rule, and an empty one means any peer.
networkPolicy:
  enabled: false
  metricsFrom: []
  # The addresses that the API server calls webhooks from.
  webhooksFrom: []
  # NetworkPolicy ports, for the listeners of plugins that this chart does not install. The ports in a bundled
  # plugin's grants.listen are added by themselves.
  listenerPorts: []
  listenersFrom: []
  dnsTo: []
  # The ports and addresses of the endpoints behind the Service default/kubernetes.
  apiServerPorts: [443, 6443]
  apiServerTo: []
  # Whole rules. Registries, other clusters, chart repositories, a collector and whatever else a plugin is
  # granted need egress.
  extraIngress: []
  extraEgress: []
