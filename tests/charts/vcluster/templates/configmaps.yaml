apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-coredns
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-init-manifests
  labels: {{ include "labels" . }}
