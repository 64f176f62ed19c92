{{- if (.Values.networkPolicy).enabled -}}
{{- $values := .Values.networkPolicy -}}
{{- /* The ports that the bundled plugins may open to other pods. */ -}}
{{- $listenerPorts := $values.listenerPorts | default list -}}
{{- range .Values.plugins }}
  {{- if .enabled }}
    {{- range dig "grants" "listen" list . }}
      {{- if not (regexMatch `^(127\.|::1$)` .bind) }}
        {{- $listenerPorts = append $listenerPorts (dict "protocol" "TCP" "port" (int .ports.min) "endPort" (int .ports.max)) }}
      {{- end }}
    {{- end }}
  {{- end }}
{{- end -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "kubegraft.metadata" (dict "root" .) }}
spec:
  podSelector:
    matchLabels:
      {{- include "kubegraft.selectorLabels" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{protocol: TCP, port: metrics}]
      {{- with $values.metricsFrom }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    # No peer can name the kubelets.
    - ports: [{protocol: TCP, port: probes}]
    - ports: [{protocol: TCP, port: webhooks}]
      {{- with $values.webhooksFrom }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    {{- /* A rule without ports would open them all. */}}
    {{- if $listenerPorts }}
    - ports:
        {{- toYaml $listenerPorts | nindent 8 }}
      {{- with $values.listenersFrom }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    {{- end }}
    {{- with $values.extraIngress }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
  egress:
    - ports: [{protocol: UDP, port: 53}, {protocol: TCP, port: 53}]
      {{- with $values.dnsTo }}
      to:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    - ports:
        {{- range $values.apiServerPorts | default (list 443 6443) }}
        - {protocol: TCP, port: {{ int . }}}
        {{- end }}
      {{- with $values.apiServerTo }}
      to:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    {{- with $values.extraEgress }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
{{- end }}
