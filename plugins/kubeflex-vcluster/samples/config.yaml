chartRepo: https://charts.loft.sh
chartVersion: 0.16.4
# The sample hook applies a NetworkPolicy, which the plugin may not do by itself.
extraRules:
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [create, patch]}
