apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: serviceclusterassignments.kubecarrier.io
spec:
  group: kubecarrier.io
  names:
    kind: ServiceClusterAssignment
    plural: serviceclusterassignments
    singular: serviceclusterassignment
    shortNames: [sca]
  scope: Namespaced
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
        - {name: Target, type: string, jsonPath: .status.serviceClusterNamespace.name}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: >-
            Says where in a service cluster the objects of one namespace go. Its name is
            <managementNamespace>.<serviceCluster>.
          type: object
          properties:
            spec:
              type: object
              required: [serviceCluster, managementNamespace]
              properties:
                serviceCluster:
                  description: The cluster that gets the copies.
                  type: object
                  required: [name]
                  properties: {name: {type: string, minLength: 1}}
                managementNamespace:
                  description: The namespace whose objects are copied.
                  type: object
                  required: [name]
                  properties: {name: {type: string, minLength: 1}}
            status:
              description: Written by whoever prepares the namespace. The catapult plugin only reads it.
              type: object
              properties:
                observedGeneration: {type: integer, format: int64}
                phase: {type: string}
                serviceClusterNamespace:
                  description: The namespace that gets the copies.
                  type: object
                  required: [name]
                  properties: {name: {type: string, minLength: 1}}
                conditions:
                  description: Copying waits for Ready to be True.
                  type: array
                  items:
                    type: object
                    required: [type, status, reason, message, lastTransitionTime]
                    properties:
                      type: {type: string}
                      status: {type: string}
                      reason: {type: string}
                      message: {type: string}
                      lastTransitionTime: {type: string, format: date-time}
