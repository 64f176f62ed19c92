apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: starters.example.com
spec:
  group: example.com
  names:
    kind: Starter
    plural: starters
  scope: Namespaced
  versions:
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Greeting, type: string, jsonPath: .status.greeting}
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [name]
              properties:
                name: {type: string, description: Whom to greet.}
            status:
              type: object
              properties:
                greeting: {type: string, description: What the ConfigMap says.}
                conditions:
                  type: array
                  items:
                    type: object
                    properties:
                      type: {type: string}
                      status: {type: string}
                      observedGeneration: {type: integer, format: int64}
                      lastTransitionTime: {type: string, format: date-time}
                      reason: {type: string}
                      message: {type: string}
