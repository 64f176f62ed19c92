apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}
data:
  defaults: {{ keys .Values.defaults | sortAlpha | join "," | quote }}
  expression: {{ tpl .Values.expression . | quote }}
{{- range .Values.extra }}
---
{{ toYaml . }}
{{- end }}
