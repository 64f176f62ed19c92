apiVersion: v1
kind: Namespace
metadata: {name: extreme-cloud}
---
apiVersion: kubecarrier.io/v1alpha1
kind: ServiceClusterAssignment
metadata: {name: default.eu-west-1, namespace: extreme-cloud}
spec:
  serviceCluster: {name: eu-west-1}
  managementNamespace: {name: default}
# A create ignores the status: apply this file again with --server-side --subresource=status.
status:
  observedGeneration: 1
  serviceClusterNamespace: {name: tenant-default}
  conditions:
    - {type: Ready, status: "True", reason: Assigned, message: "", lastTransitionTime: "2026-01-01T00:00:00Z"}
---
apiVersion: eu-west-1.provider/v1alpha1
kind: CouchDBInternal
metadata: {name: orders, namespace: default}
spec:
  replicas: 3
