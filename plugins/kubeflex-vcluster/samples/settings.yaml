# KubeFlex's installer would create these.
apiVersion: v1
kind: Namespace
metadata: {name: kubeflex-system}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: kubeflex-config, namespace: kubeflex-system}
data: {domain: localtest.me, externalPort: "9443", isOpenShift: "false"}
