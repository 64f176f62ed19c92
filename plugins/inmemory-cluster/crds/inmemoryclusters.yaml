apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: inmemoryclusters.infrastructure.cluster.x-k8s.io
  labels:
    # Tells Cluster API which version of this kind meets its v1beta1 contract.
    cluster.x-k8s.io/v1beta1: v1alpha1
spec:
  group: infrastructure.cluster.x-k8s.io
  names: {kind: InMemoryCluster, plural: inmemoryclusters, singular: inmemorycluster, categories: [cluster-api]}
  scope: Namespaced
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Ready, type: boolean, jsonPath: .status.ready}
        - {name: Host, type: string, jsonPath: .spec.controlPlaneEndpoint.host}
        - {name: Port, type: integer, jsonPath: .spec.controlPlaneEndpoint.port}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: A Cluster's infrastructure, kept in the controller's memory.
          type: object
          properties:
            spec:
              type: object
              properties:
                controlPlaneEndpoint:
                  description: Where the cluster's API server will listen. Leave it out to have one chosen.
                  type: object
                  required: [host, port]
                  properties:
                    host: {type: string}
                    port: {type: integer}
            status:
              type: object
              properties:
                ready:
                  description: Whether a port is reserved for the cluster.
                  type: boolean
                conditions:
                  description: For other controllers. The plugin sets none.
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
