# The kind that is copied.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: couchdbinternals.eu-west-1.provider
spec:
  group: eu-west-1.provider
  names: {kind: CouchDBInternal, plural: couchdbinternals}
  scope: Namespaced
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
