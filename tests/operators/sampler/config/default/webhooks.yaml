apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {name: samples}
webhooks:
  - name: mutate.sampler.example.com
    clientConfig: {service: {name: webhooks, namespace: system, path: /mutate--v1-configmap}}
    rules: [{apiGroups: [""], apiVersions: [v1], resources: [configmaps], operations: [CREATE, UPDATE]}]
    objectSelector: {matchExpressions: [{key: sample, operator: Exists}]}
    sideEffects: None
    admissionReviewVersions: [v1]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: samples}
webhooks:
  - name: validate.sampler.example.com
    clientConfig: {service: {name: webhooks, namespace: system, path: /validate--v1-configmap}}
    rules: [{apiGroups: [""], apiVersions: [v1], resources: [configmaps], operations: [CREATE, UPDATE]}]
    objectSelector: {matchExpressions: [{key: sample, operator: Exists}]}
    sideEffects: None
    admissionReviewVersions: [v1]
