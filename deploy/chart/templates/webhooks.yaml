{{- $name := include "kubegraft.fullname" . -}}
{{- $values := .Values.webhooks | default dict -}}
# The API server calls the plugins' webhooks through this. Every ready replica answers them.
apiVersion: v1
kind: Service
{{ include "kubegraft.metadata" (dict "root" . "suffix" "-webhooks") }}
spec:
  selector:
    {{- include "kubegraft.selectorLabels" . | nindent 4 }}
  ports:
    - {name: webhooks, port: 443, targetPort: webhooks}
{{- with $values.issuerRef }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
{{ include "kubegraft.metadata" (dict "root" $ "suffix" "-webhooks") }}
spec:
  secretName: {{ include "kubegraft.webhookCertSecret" $ | quote }}
  dnsNames: [{{ printf "%s-webhooks.%s.svc" $name $.Release.Namespace | quote }}]
  issuerRef:
    {{- toYaml . | nindent 4 }}
{{- end }}
{{- if and (ne (toString $values.admissionPolicy) "false") (semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version) }}
{{- $policy := printf "kubegraft.%s.%s" .Release.Namespace $name }}
---
# RBAC cannot limit a patch to some fields. This keeps the host's account from changing what a webhook intercepts, or
# which server it calls.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $policy | quote }}
  labels:
    {{- include "kubegraft.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
      - apiGroups: [admissionregistration.k8s.io, apiextensions.k8s.io]
        apiVersions: [v1]
        resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations, customresourcedefinitions]
        operations: [UPDATE]
        scope: "*"
  matchConditions:
    - name: by-the-host
      expression: request.userInfo.username == {{ printf "system:serviceaccount:%s:%s" .Release.Namespace $name | quote }}
  variables:
    {{- range $age, $object := dict "new" "object" "old" "oldObject" }}
    - name: {{ $age }}Webhooks
      expression: >-
        dyn({{ $object }}).?webhooks.orValue([]).map(w, [
        w.?name, w.?rules, w.?namespaceSelector, w.?objectSelector, w.?matchConditions, w.?matchPolicy, w.?failurePolicy,
        w.?timeoutSeconds, w.?sideEffects, w.?reinvocationPolicy, w.?clientConfig.?url,
        w.?clientConfig.?service.?namespace, w.?clientConfig.?service.?name, w.?clientConfig.?service.?port])
    - name: {{ $age }}Converter
      expression: >-
        dyn({{ $object }}).?spec.?conversion.?webhook.?clientConfig
        .optMap(c, [c.?url, c.?service.?namespace, c.?service.?name, c.?service.?port])
    - name: {{ $age }}Versions
      expression: >-
        dyn({{ $object }}).?spec.?versions.orValue([]).map(v, [
        v.?name, v.?storage, v.?schema, v.?subresources, v.?selectableFields, v.?additionalPrinterColumns,
        v.storage ? v.?served : optional.none()])
    - name: {{ $age }}Names
      expression: dyn({{ $object }}).?spec.?names
    - name: {{ $age }}Metadata
      expression: >-
        [dyn({{ $object }}).metadata].map(m, [m.?ownerReferences, m.?finalizers, m.?labels, m.?annotations])
    {{- end }}
  validations:
    - message: the host may change only the caBundle and the path of a webhook
      expression: variables.newWebhooks == variables.oldWebhooks
    - message: the host may not change these objects' owners, finalizers, labels or annotations
      expression: variables.newMetadata == variables.oldMetadata
    - message: the host may end a CRD's conversion, or change its caBundle and its path, and no more
      expression: >-
        variables.newVersions == variables.oldVersions && variables.newNames == variables.oldNames &&
        (!variables.newConverter.hasValue() || variables.newConverter == variables.oldConverter)
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $policy | quote }}
  labels:
    {{- include "kubegraft.labels" . | nindent 4 }}
spec:
  policyName: {{ $policy | quote }}
  validationActions: [Deny]
{{- end }}
