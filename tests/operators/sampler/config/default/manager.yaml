apiVersion: apps/v1
kind: Deployment
metadata: {name: manager}
spec:
  selector: {matchLabels: {app: sampler}}
  template:
    metadata: {labels: {app: sampler}}
    spec:
      serviceAccountName: manager
      containers:
        - name: manager
          image: sampler
          command: [/sampler]
          args: [--greeting=hello]
          env: [{name: FLAVOR, value: plain}]
          volumeMounts: [{name: settings, mountPath: /etc/sampler}]
      volumes: [{name: settings, configMap: {name: settings}}]
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: manager}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: manager}
rules:
  - {apiGroups: [""], resources: [configmaps], verbs: [list, watch, create, update, patch]}
  - {apiGroups: [""], resources: [configmaps/finalizers], verbs: [update]}
  - {apiGroups: [""], resources: [secrets], verbs: [list, watch, create, update, deletecollection]}
  - {apiGroups: [""], resources: [serviceaccounts], verbs: [get, list, watch, update]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: manager}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: manager}
subjects: [{kind: ServiceAccount, name: manager}]
