{{/* At most 53 characters, like a release's name, which leaves room for suffixes. */}}
{{- define "kubegraft.fullname" -}}
{{- $byRelease := contains .Chart.Name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) -}}
{{- $name := .Values.fullnameOverride | default $byRelease -}}
{{- gt (len $name) 53 | ternary .Release.Name $name -}}
{{- end }}

{{- define "kubegraft.selectorLabels" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "kubegraft.labels" -}}
{{ include "kubegraft.selectorLabels" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end }}

{{/* The metadata of one of the host's objects. Takes root, and optionally suffix, labels and annotations. */}}
{{- define "kubegraft.metadata" -}}
metadata:
  name: {{ print (include "kubegraft.fullname" .root) (.suffix | default "") | quote }}
  namespace: {{ .root.Release.Namespace | quote }}
  labels:
    {{- merge (include "kubegraft.labels" .root | fromYaml) (.labels | default dict) | toYaml | nindent 4 }}
  {{- with .annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}

{{- define "kubegraft.image" -}}
{{- with .Values.image -}}
{{ .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ .tag | default $.Chart.AppVersion }}{{ end }}
{{- end -}}
{{- end }}

{{/* The labels that the selector's key=value terms demand of a Plugin. */}}
{{- define "kubegraft.selectedLabels" -}}
{{- $labels := dict -}}
{{- range .Values.selector | default "" | nospace | replace "==" "=" | splitList "," -}}
{{- if regexMatch `^[-\w./]+=[-\w.]*$` . -}}
{{- $_ := set $labels (splitList "=" . | first) (splitList "=" . | last) -}}
{{- end -}}
{{- end -}}
{{- toYaml $labels -}}
{{- end }}

{{/* Not empty unless metrics.secure is false, so that a missing value does not open the metrics. */}}
{{- define "kubegraft.secureMetrics" -}}
{{- if ne (toString (.Values.metrics).secure) "false" -}}
true
{{- else if .Values.metrics.certSecret -}}
{{- fail "metrics.certSecret has no use with metrics.secure=false; remove one of them" -}}
{{- end -}}
{{- end }}

{{/* Not empty if any bundled plugin is enabled. */}}
{{- define "kubegraft.hasPlugins" -}}
{{- range .Values.plugins }}{{ if .enabled }}true{{ end }}{{ end -}}
{{- end }}

{{/* The container's variables. One in extraEnv replaces the chart's own of that name. */}}
{{- define "kubegraft.env" -}}
{{- $env := list -}}
{{- if (.Values.tracing).endpoint -}}
{{- $ratio := kindIs "invalid" .Values.tracing.sampleRatio | ternary 1 .Values.tracing.sampleRatio -}}
{{- $env = list
  (dict "name" "POD_NAME" "valueFrom" (dict "fieldRef" (dict "fieldPath" "metadata.name")))
  (dict "name" "OTEL_EXPORTER_OTLP_ENDPOINT" "value" .Values.tracing.endpoint)
  (dict "name" "OTEL_SERVICE_NAME" "value" (include "kubegraft.fullname" .))
  (dict "name" "OTEL_RESOURCE_ATTRIBUTES" "value" (printf "k8s.namespace.name=%s,k8s.pod.name=$(POD_NAME)" .Release.Namespace))
  (dict "name" "OTEL_TRACES_SAMPLER" "value" "parentbased_traceidratio")
  (dict "name" "OTEL_TRACES_SAMPLER_ARG" "value" (toString $ratio)) -}}
{{- with .Values.tracing.headersSecret -}}
{{- $env = append $env (dict "name" "OTEL_EXPORTER_OTLP_HEADERS" "valueFrom" (dict "secretKeyRef" (dict "name" . "key" "headers"))) -}}
{{- end -}}
{{- end -}}
{{- $extra := dict -}}
{{- range .Values.extraEnv }}{{ $_ := set $extra .name . }}{{ end -}}
{{- $all := list -}}
{{- /* It takes the same place, because a value can refer only to the variables before it. */ -}}
{{- range $env }}{{ $all = append $all (get $extra .name | default .) }}{{ end -}}
{{- with concat $all (.Values.extraEnv | default list) | uniq }}{{ toYaml . }}{{ end -}}
{{- end }}

{{/* The Secret with the webhooks' certificate. It is empty if the host makes its own. */}}
{{- define "kubegraft.webhookCertSecret" -}}
{{- with .Values.webhooks -}}
{{- .certSecret | default (empty .issuerRef | ternary "" (print (include "kubegraft.fullname" $) "-webhooks-tls")) -}}
{{- end -}}
{{- end }}
