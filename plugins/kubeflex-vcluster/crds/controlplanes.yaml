apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: controlplanes.tenancy.kflex.kubestellar.org
spec:
  group: tenancy.kflex.kubestellar.org
  names:
    kind: ControlPlane
    plural: controlplanes
    singular: controlplane
    shortNames: [cp, cps]
  scope: Cluster
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Synced, type: string, jsonPath: '.status.conditions[?(@.type=="Synced")].status'}
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
        - {name: Type, type: string, jsonPath: .spec.type}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Problem, type: string, priority: 1, jsonPath: '.status.conditions[?(@.type=="Synced")].message'}
      schema:
        openAPIV3Schema:
          description: Asks for a Kubernetes API server, which runs in the namespace <name>-system.
          type: object
          properties:
            spec:
              type: object
              properties:
                type:
                  description: The kubeflex-vcluster plugin acts only on vcluster.
                  type: string
                  enum: [k8s, ocm, vcluster, host]
                backend:
                  description: Has no effect on a vcluster.
                  type: string
                  enum: [shared, dedicated]
                postCreateHook:
                  description: The PostCreateHook to apply once the API server is up.
                  type: string
                postCreateHookVars:
                  description: Variables for the hook's templates. They override the built-in ones.
                  type: object
                  additionalProperties: {type: string}
            status:
              type: object
              required: [conditions, observedGeneration]
              properties:
                observedGeneration: {type: integer, format: int64}
                conditions:
                  description: Ready says whether the API server is up, and Synced whether the last pass succeeded.
                  type: array
                  items:
                    type: object
                    required: [type, status, reason, message, lastUpdateTime, lastTransitionTime]
                    properties:
                      type: {type: string}
                      status: {type: string}
                      reason: {type: string}
                      message: {type: string}
                      lastUpdateTime: {type: string, format: date-time}
                      lastTransitionTime: {type: string, format: date-time}
                secretRef:
                  description: The Secret with the kubeconfigs.
                  type: object
                  required: [namespace, name, key, inClusterKey]
                  properties:
                    namespace: {type: string}
                    name: {type: string}
                    key: {description: The kubeconfig for use outside the hosting cluster., type: string}
                    inClusterKey: {description: The kubeconfig for use inside it., type: string}
                postCreateHooks:
                  description: The hooks that were applied. Remove an entry to have that hook applied again.
                  type: object
                  additionalProperties: {type: boolean}
