{{- with .Values.requireSignature -}}
apiVersion: v1
kind: ConfigMap
{{ include "kubegraft.metadata" (dict "root" $ "suffix" "-keys") }}
data:
  {{- range $index, $key := . }}
  {{ $index }}.pub: {{ quote $key }}
  {{- end }}
{{- end }}
