# A control-plane machine for the Cluster in objects.yaml. It needs that Cluster's CA in the Secret
# sandbox-ca, and status.infrastructureReady on the Cluster.
apiVersion: cluster.x-k8s.io/v1beta1
kind: Machine
metadata:
  name: sandbox-1
  namespace: default
  labels: {cluster.x-k8s.io/cluster-name: sandbox, cluster.x-k8s.io/control-plane: ""}
spec:
  clusterName: sandbox
  version: v1.33.1
  bootstrap: {dataSecretName: unread}
  infrastructureRef: {apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1, kind: InMemoryMachine, name: sandbox-1}
---
# Like the InMemoryCluster, this waits until its Machine owns it.
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: InMemoryMachine
metadata: {name: sandbox-1, namespace: default}
spec: {}
