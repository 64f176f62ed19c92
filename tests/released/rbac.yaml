# The rights that the guest was installed with. A later host may ask for no more.
apiVersion: v1
kind: ServiceAccount
metadata: {name: released, namespace: $NAMESPACE}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: released, namespace: $NAMESPACE}
rules:
  - {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch, create, update, patch, delete]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: released, namespace: $NAMESPACE}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: released}
subjects: [{kind: ServiceAccount, name: released, namespace: $NAMESPACE}]
