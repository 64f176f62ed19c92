apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: gadgets.example.kubegraft.io
spec:
  group: example.kubegraft.io
  names: {kind: Gadget, plural: gadgets, singular: gadget}
  scope: Namespaced
  versions:
    - name: v1
      served: true
      storage: false
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          description: Something that listens on a port.
          type: object
          properties:
            spec:
              type: object
              properties:
                endpoint:
                  description: Where it listens, as HOST or HOST:PORT.
                  type: string
                replicas: &replicas
                  description: How many there are. The default is 1.
                  type: integer
                  format: int32
                parent: &parent
                  description: Another Gadget in the same namespace, which must exist.
                  type: string
                protected: &protected
                  description: Whether deleting it is refused.
                  type: boolean
                note: &note
                  description: Free text.
                  type: string
            status: &status
              type: object
              properties:
                url:
                  description: Where to reach it.
                  type: string
    - name: v2
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: URL, type: string, jsonPath: .status.url}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: Something that listens on a port.
          type: object
          properties:
            spec:
              type: object
              properties:
                host:
                  description: The host that it listens on. It cannot change.
                  type: string
                port:
                  description: The port that it listens on. The plugin's config has the default.
                  type: integer
                  format: int32
                replicas: *replicas
                parent: *parent
                protected: *protected
                note: *note
            status: *status
