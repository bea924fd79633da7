apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: azureidentities.aadpodidentity.k8s.io
  annotations:
    # The API server refuses a definition in a *.k8s.io group without this.
    api-approved.kubernetes.io: unapproved
spec:
  group: aadpodidentity.k8s.io
  scope: Namespaced
  names:
    kind: AzureIdentity
    listKind: AzureIdentityList
    plural: azureidentities
    singular: azureidentity
  versions:
    - name: v1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Type, type: integer, jsonPath: .spec.type}
        - {name: ClientID, type: string, jsonPath: .spec.clientID}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: An identity in Azure that pods can be bound to.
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
              x-kubernetes-preserve-unknown-fields: true
              properties:
                type:
                  description: 0 for a managed identity, 1 or 2 for a service principal.
                  type: integer
                resourceID:
                  description: The Azure resource ID of a managed identity.
                  type: string
                clientID:
                  description: The client ID. An identity without one is never assigned.
                  type: string
                tenantID:
                  description: The tenant that the identity belongs to.
                  type: string
                clientPassword:
                  description: The Secret of a service principal. edgeproxy never reads it, and hides this field from nodes.
                  type: object
                  properties:
                    name: {type: string}
                    namespace: {type: string}
