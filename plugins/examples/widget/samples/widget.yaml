apiVersion: example.kubegraft.io/v1
kind: Widget
metadata: {name: hello, namespace: default}
spec:
  data:
    greeting: hello, world
