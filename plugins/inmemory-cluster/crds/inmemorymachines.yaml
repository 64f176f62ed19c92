apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: inmemorymachines.infrastructure.cluster.x-k8s.io
  labels:
    # Tells Cluster API which version of this kind meets its v1beta1 contract.
    cluster.x-k8s.io/v1beta1: v1alpha1
spec:
  group: infrastructure.cluster.x-k8s.io
  names: {kind: InMemoryMachine, plural: inmemorymachines, singular: inmemorymachine, categories: [cluster-api]}
  scope: Namespaced
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: ProviderID, type: string, jsonPath: .spec.providerID}
        - {name: Ready, type: boolean, jsonPath: .status.ready}
        - {name: Reason, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].reason'}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: A Machine's infrastructure, kept in the controller's memory.
          type: object
          properties:
            spec:
              type: object
              properties:
                providerID:
                  description: Set to in-memory://<name> once the VM has started.
                  type: string
                behaviour:
                  description: How long each stage of the machine's start takes. Default, no time.
                  type: object
                  properties:
                    vm: &stage
                      type: object
                      properties:
                        provisioning:
                          type: object
                          required: [startupDuration]
                          properties:
                            startupDuration: {description: "Such as 1m30s.", type: string}
                            startupJitter: {description: "The most to add, as a share of the duration: 0.2.", type: string}
                    node: *stage
                    etcd: *stage
                    apiServer: *stage
            status:
              type: object
              properties:
                ready:
                  description: Whether the VM has started.
                  type: boolean
                conditions:
                  description: One for each stage, and Ready, which sums them up.
                  type: array
                  items:
                    type: object
                    required: [type, status, lastTransitionTime]
                    properties:
                      type: {type: string}
                      status: {type: string}
                      severity: {type: string}
                      reason: {type: string}
                      message: {type: string}
                      lastTransitionTime: {type: string, format: date-time}
