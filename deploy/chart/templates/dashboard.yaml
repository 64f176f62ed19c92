{{- with .Values.dashboard }}
{{- if .enabled -}}
apiVersion: v1
kind: ConfigMap
{{ include "kubegraft.metadata" (dict "root" $ "suffix" "-dashboard" "labels" .labels "annotations" .annotations) }}
data:
  kubegraft.json: |
    {{- $.Files.Get "dashboard.json" | nindent 4 }}
{{- end }}
{{- end }}
