apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: postcreatehooks.tenancy.kflex.kubestellar.org
spec:
  group: tenancy.kflex.kubestellar.org
  names:
    kind: PostCreateHook
    plural: postcreatehooks
    singular: postcreatehook
    shortNames: [pch, pchs]
  scope: Cluster
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          description: >-
            Objects to apply to the hosting cluster, once, for each ControlPlane that names this hook.
            The hook's labels are then copied to the ControlPlane.
          type: object
          properties:
            spec:
              type: object
              properties:
                templates:
                  description: >-
                    Whole objects, applied in order. Their strings and keys may refer to {{.Namespace}},
                    {{.ControlPlaneName}}, {{.HookName}} and the ControlPlane's postCreateHookVars.
                  type: array
                  items:
                    type: object
                    x-kubernetes-embedded-resource: true
                    x-kubernetes-preserve-unknown-fields: true
            status:
              description: The kubeflex-vcluster plugin never writes it.
              type: object
              x-kubernetes-preserve-unknown-fields: true
