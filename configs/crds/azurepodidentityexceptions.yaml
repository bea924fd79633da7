apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: azurepodidentityexceptions.aadpodidentity.k8s.io
  annotations:
    # The API server refuses a definition in a *.k8s.io group without this.
    api-approved.kubernetes.io: unapproved
spec:
  group: aadpodidentity.k8s.io
  scope: Namespaced
  names:
    kind: AzurePodIdentityException
    listKind: AzurePodIdentityExceptionList
    plural: azurepodidentityexceptions
    singular: azurepodidentityexception
  versions:
    - name: v1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Labels, type: string, jsonPath: .spec.podLabels}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: Keeps every identity from some pods of its namespace.
          type: object
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            status:
              description: Unused by edgeproxy.
              type: object
              x-kubernetes-preserve-unknown-fields: true
            spec:
              type: object
              properties:
                podLabels:
                  description: A pod with any one of these labels is excepted. Values match in any case.
                  type: object
                  additionalProperties: {type: string}
