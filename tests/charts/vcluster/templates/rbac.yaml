{{- range list "vc" "vc-workload" }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ . }}-{{ $.Release.Name }}
  labels: {{ include "labels" $ }}
---
{{- end }}
# As wide as a real syncer's, so that the tests show that the plugin holds enough to grant it.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ .Release.Name }}
  labels: {{ include "labels" . }}
rules:
  - apiGroups: [""]
    resources: [configmaps, endpoints, persistentvolumeclaims, pods, pods/attach, pods/exec, pods/portforward, secrets, services]
    verbs: [get, list, watch, create, update, patch, delete]
  - {apiGroups: [""], resources: [events, pods/log], verbs: [get, list, watch]}
  - {apiGroups: [networking.k8s.io], resources: [ingresses], verbs: [get, list, watch, create, update, patch, delete]}
  - {apiGroups: [apps], resources: [deployments, replicasets, statefulsets], verbs: [get, list, watch]}
  {{- if .Values.openshift.enable }}
  - {apiGroups: [""], resources: [endpoints/restricted], verbs: [create]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ .Release.Name }}
  labels: {{ include "labels" . }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ .Release.Name }}}
subjects: [{kind: ServiceAccount, name: vc-{{ .Release.Name }}, namespace: {{ .Release.Namespace }}}]
