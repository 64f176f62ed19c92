apiVersion: example.kubegraft.io/v2
kind: Gadget
metadata: {name: hello, namespace: default}
spec:
  host: hello.example
  note: The port and the replicas get their defaults.
