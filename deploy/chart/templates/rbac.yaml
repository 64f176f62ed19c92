{{- $name := include "kubegraft.fullname" . -}}
{{- /* `helm uninstall` deletes these before the Plugins, and the stopping host needs them to finish removing those. */ -}}
{{- $keep := include "kubegraft.hasPlugins" . | empty | ternary dict (dict "helm.sh/resource-policy" "keep") -}}
apiVersion: v1
kind: ServiceAccount
{{ include "kubegraft.metadata" (dict "root" . "annotations" (merge (deepCopy $keep) (.Values.serviceAccount.annotations | default dict))) }}
---
# All that the host may read or change by itself. Everything else it does as a plugin's account.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "kubegraft.metadata" (dict "root" . "annotations" $keep) }}
rules:
  # patch is for the finalizer that keeps a Plugin until it has cleaned up.
  - apiGroups: [kubegraft.io]
    resources: [plugins]
    verbs: [get, list, watch, patch]
  - apiGroups: [kubegraft.io]
    resources: [inquiries]
    verbs: [list, watch, delete]
  - apiGroups: [kubegraft.io]
    resources: [plugins/status, inquiries/status]
    verbs: [patch]
  # Modules, config values, pull secrets and kubeconfigs.
  - apiGroups: [""]
    resources: [configmaps, secrets]
    verbs: [get, list, watch]
  # Copies of the modules that a rollback may need, since their source can change or go.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create, delete]
  # A rollout's journal, from which any leader can restore objects. It may hold the contents of Secrets.
  # The CA of the webhooks is in a Secret too.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create, patch, delete]
  # get is for the removal of a Plugin, whose account may be deleted with it.
  - apiGroups: [""]
    resources: [serviceaccounts]
    verbs: [get, impersonate]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, patch]
  # RBAC cannot confine create to a name. Another release's Lease shows whether it still runs a Plugin.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create, get]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ $name | quote }}]
    verbs: [list, watch, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ include "kubegraft.metadata" (dict "root" . "annotations" $keep) }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ $name | quote }}
subjects:
  - kind: ServiceAccount
    name: {{ $name | quote }}
    namespace: {{ .Release.Namespace | quote }}
---
# For those who may run `kubegraft status`, `why` and `requeue` for all namespaces. It is bound to nobody.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "kubegraft.metadata" (dict "root" . "suffix" "-why") }}
rules:
  - apiGroups: [kubegraft.io]
    resources: [plugins]
    verbs: [list]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ $name | quote }}]
    verbs: [get]
  - apiGroups: [kubegraft.io]
    resources: [inquiries]
    verbs: [create, get, delete]
{{- if include "kubegraft.secureMetrics" . }}
{{- /* A plugin's ClusterRole is kubegraft:<namespace>:<plugin>:<hash>, and neither of these names ends in a hash. */}}
{{- $prefix := printf "kubegraft:%s:%s" .Release.Namespace $name }}
---
# To check the callers of /metrics. Reviews belong to no namespace, and store nothing.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $prefix }}:metrics-auth
  labels:
    {{- include "kubegraft.labels" . | nindent 4 }}
rules:
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $prefix }}:metrics-auth
  labels:
    {{- include "kubegraft.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ $prefix }}:metrics-auth
subjects:
  - kind: ServiceAccount
    name: {{ $name | quote }}
    namespace: {{ .Release.Namespace | quote }}
---
# For a scraper that lacks this right. It is bound to nobody.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $prefix }}:metrics-reader
  labels:
    {{- include "kubegraft.labels" . | nindent 4 }}
rules:
  - nonResourceURLs: [/metrics]
    verbs: [get]
{{- end }}
{{- if ne (toString .Values.tenantInquiries) "false" }}
{{- $prefix := printf "kubegraft:%s:%s" .Release.Namespace $name }}
---
# Whoever may edit a namespace may ask about its objects. Kubernetes adds the rules of edit to admin.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $prefix }}:ask-as-tenant
  labels:
    {{- include "kubegraft.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - apiGroups: [kubegraft.io]
    resources: [inquiries]
    verbs: [create, get, delete]
---
# To answer those Inquiries, and to delete the ones that are left behind.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $prefix }}:answer-tenants
  labels:
    {{- include "kubegraft.labels" . | nindent 4 }}
rules:
  - apiGroups: [kubegraft.io]
    resources: [inquiries]
    verbs: [list, watch, delete]
  - apiGroups: [kubegraft.io]
    resources: [inquiries/status]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $prefix }}:answer-tenants
  labels:
    {{- include "kubegraft.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ $prefix }}:answer-tenants
subjects:
  - kind: ServiceAccount
    name: {{ $name | quote }}
    namespace: {{ .Release.Namespace | quote }}
{{- end }}
