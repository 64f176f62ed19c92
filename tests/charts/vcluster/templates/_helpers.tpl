{{- define "selector" -}}
{app: vcluster, release: {{ .Release.Name }}}
{{- end }}

{{- define "labels" -}}
{app: vcluster, release: {{ .Release.Name }}, chart: {{ .Chart.Name }}-{{ .Chart.Version }}, heritage: {{ .Release.Service }}}
{{- end }}
