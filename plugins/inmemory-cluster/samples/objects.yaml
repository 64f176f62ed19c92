apiVersion: cluster.x-k8s.io/v1beta1
kind: Cluster
metadata: {name: sandbox, namespace: default}
spec:
  infrastructureRef: {apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1, kind: InMemoryCluster, name: sandbox}
---
# The plugin waits until the Cluster owns this. Cluster API adds that reference; without it, add it
# yourself, with the Cluster's UID.
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: InMemoryCluster
metadata: {name: sandbox, namespace: default}
spec: {}
