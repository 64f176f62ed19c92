apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: clusterversions.tenancy.x-k8s.io
spec:
  group: tenancy.x-k8s.io
  names: {kind: ClusterVersion, plural: clusterversions, singular: clusterversion, shortNames: [cv]}
  scope: Cluster
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          description: The templates from which the native provisioner builds a control plane.
          type: object
          properties:
            spec:
              description: >-
                Holds etcd, apiServer and, optionally, controllerManager. Each has a metadata.name (etcd,
                apiserver, controller-manager), a statefulset and a service, which only controllerManager
                may lack. Faults show in the status of each VirtualCluster that uses it.
              type: object
              x-kubernetes-preserve-unknown-fields: true
