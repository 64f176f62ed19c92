apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: virtualclusters.tenancy.x-k8s.io
spec:
  group: tenancy.x-k8s.io
  names: {kind: VirtualCluster, plural: virtualclusters, singular: virtualcluster, shortNames: [vc]}
  scope: Namespaced
  versions:
    # It has no status subresource, since the other controllers of this API write the status with the object.
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Version, type: string, jsonPath: .spec.clusterVersionName}
        - {name: Phase, type: string, jsonPath: .status.phase}
        - {name: Root namespace, type: string, jsonPath: .status.clusterNamespace}
        - {name: Reason, type: string, jsonPath: .status.reason, priority: 1}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: A tenant's own Kubernetes control plane. Changes to the spec do not reach one that runs.
          type: object
          properties:
            spec:
              type: object
              required: [clusterVersionName]
              properties:
                clusterVersionName:
                  description: The ClusterVersion to build it from. The Aliyun provisioner ignores it.
                  type: string
                clusterDomain:
                  description: The tenant's DNS domain, for the API server's certificate. Default cluster.local.
                  type: string
                pkiExpireDays:
                  description: How long its certificates last, though never longer than their root. Default 365.
                  type: integer
                  format: int64
                serviceCidr: {description: For other controllers., type: string}
                opaqueMetaPrefixes: {description: For other controllers., type: array, items: {type: string}}
                transparentMetaPrefixes: {description: For other controllers., type: array, items: {type: string}}
            status:
              type: object
              required: [phase]
              properties:
                phase:
                  description: Pending, Running or Error. Set it to the empty string to try again.
                  type: string
                message:
                  description: While the phase is Pending, the number of attempts that are left.
                  type: string
                reason:
                  description: Why it is in this phase, or why the last attempt failed.
                  type: string
                clusterNamespace:
                  description: The namespace that holds the control plane and the Secret admin-kubeconfig.
                  type: string
                conditions:
                  description: Every message and reason so far, oldest first.
                  type: array
                  items:
                    type: object
                    required: [status]
                    properties:
                      status: {type: string}
                      message: {type: string}
                      reason: {type: string}
                      lastTransitionTime: {type: string, format: date-time}
