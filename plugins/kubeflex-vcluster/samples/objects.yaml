apiVersion: tenancy.kflex.kubestellar.org/v1alpha1
kind: PostCreateHook
metadata:
  name: onboard
  labels: {tier: trial}
spec:
  templates:
    - apiVersion: v1
      kind: ConfigMap
      metadata: {name: "{{.HookName}}"}
      data: {greeting: "{{.ControlPlaneName}} belongs to {{.Team}}"}
    - apiVersion: networking.k8s.io/v1
      kind: NetworkPolicy
      metadata: {name: api-server}
      spec:
        podSelector: {matchLabels: {app: vcluster}}
        ingress: [{ports: [{port: 8443}]}]
---
apiVersion: tenancy.kflex.kubestellar.org/v1alpha1
kind: ControlPlane
metadata: {name: cp1}
spec:
  type: vcluster
  postCreateHook: onboard
  postCreateHookVars: {Team: research}
