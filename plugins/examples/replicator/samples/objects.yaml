apiVersion: v1
kind: Namespace
metadata: {name: platform}
---
apiVersion: v1
kind: Namespace
metadata: {name: team-a}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: endpoints
  namespace: platform
  annotations:
    replicator.kubegraft.io/to: team-*
data:
  tracing: http://collector.platform:4318
