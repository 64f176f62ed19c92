{{- if .Values.podDisruptionBudget.enabled -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "kubegraft.metadata" (dict "root" .) }}
spec:
  maxUnavailable: 1
  # A pod that is not ready stands in for nobody, and must not block a drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "kubegraft.selectorLabels" . | nindent 6 }}
{{- end }}
