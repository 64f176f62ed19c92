apiVersion: example.kubegraft.io/v1
kind: Gadget
metadata: {name: legacy, namespace: default}
spec:
  endpoint: legacy.example:9090
  replicas: 2
