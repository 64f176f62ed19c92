apiVersion: tenancy.x-k8s.io/v1alpha1
kind: VirtualCluster
metadata: {name: blue, namespace: default}
spec:
  clusterVersionName: v1-34
  pkiExpireDays: 90
