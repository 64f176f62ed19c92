{{/*
How each bundled plugin's config shapes its rights. Each of these changes .plan:

  variant   the file in bundled/<plugin>/ to start from
  standIns  what replaces each xx-<key>-xx in that file
  grants    lists that replace those of its Plugin
  ports     min and max, to replace those that its Plugin may listen on
  rules     more rules for its ClusterRole
*/}}

{{- define "kubegraft.plan.catapult" -}}
{{- $needs := printf "plugins.%s.config needs %%s, which its RBAC depends on" .name -}}
{{- $group := dig "managementCluster" "group" "" .config | required (printf $needs "managementCluster.group") -}}
{{- $kind := dig "managementCluster" "kind" "" .config | required (printf $needs "managementCluster.kind") -}}
{{- $_ := set .plan.standIns "group" $group -}}
{{- $_ := set .plan.standIns "plural" (.plugin.plural | default (include "kubegraft.usualPlural" $kind)) -}}
{{- $_ := set .plan.standIns "namespace" (.config.providerNamespace | required (printf $needs "providerNamespace")) -}}
{{- end }}

{{- define "kubegraft.plan.inmemory-cluster" -}}
{{- with .config.minPort }}{{ $_ := set $.plan.ports "min" . }}{{ end -}}
{{- with .config.maxPort }}{{ $_ := set $.plan.ports "max" . }}{{ end -}}
{{- with .config.namespace -}}
{{- $_ := set $.plan "variant" "namespaced" -}}
{{- $_ := set $.plan.standIns "namespace" . -}}
{{- end -}}
{{- end }}

{{- define "kubegraft.plan.kubeflex-vcluster" -}}
{{- $_ := set .plan "rules" (.config.extraRules | default list) -}}
{{- with .config.chartRepo -}}
{{- $_ := set $.plan.grants "charts" (list (dict "repo" (trimSuffix "/" .))) -}}
{{- end -}}
{{- end }}

{{- define "kubegraft.plan.virtualcluster" -}}
{{- if eq (toString .config.provisioner) "aliyun" -}}
{{- $_ := set .plan "variant" "aliyun" -}}
{{- with .config.aliyunEndpoint -}}
{{- $_ := set $.plan.grants "network" (list (dict "url" (trimSuffix "/" .))) -}}
{{- end -}}
{{- if and .config.aliyunRequestTimeoutSeconds (not (dig "limits" "timeout" "" .plugin)) -}}
{{- fail (printf "plugins.%s: aliyunRequestTimeoutSeconds changes how long a call needs; set limits.timeout to what `kubegraft inspect` shows" .name) -}}
{{- end -}}
{{- end -}}
{{- end }}

{{/* As `kubegraft manifests` guesses it. */}}
{{- define "kubegraft.usualPlural" -}}
{{- $kind := lower . -}}
{{- if regexMatch "[^aeiou]y$" $kind }}{{ trimSuffix "y" $kind }}ies
{{- else if eq $kind "endpoints" }}{{ $kind }}
{{- else if regexMatch "(s|x|z|ch|sh)$" $kind }}{{ $kind }}es
{{- else }}{{ $kind }}s
{{- end -}}
{{- end }}
