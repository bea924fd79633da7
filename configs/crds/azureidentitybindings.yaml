apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: azureidentitybindings.aadpodidentity.k8s.io
  annotations:
    # The API server refuses a definition in a *.k8s.io group without this.
    api-approved.kubernetes.io: unapproved
spec:
  group: aadpodidentity.k8s.io
  scope: Namespaced
  names:
    kind: AzureIdentityBinding
    listKind: AzureIdentityBindingList
    plural: azureidentitybindings
    singular: azureidentitybinding
  versions:
    - name: v1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Identity, type: string, jsonPath: .spec.azureIdentity}
        - {name: Selector, type: string, jsonPath: .spec.selector}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: Gives an identity to the pods that carry a label.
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
                azureIdentity:
                  description: The name of an AzureIdentity in this namespace.
                  type: string
                selector:
                  description: Matches the pods whose label aadpodidbinding has this value.
                  type: string
                weight:
                  description: Unused.
                  type: integer
