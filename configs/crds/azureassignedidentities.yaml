apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: azureassignedidentities.aadpodidentity.k8s.io
  annotations:
    # The API server refuses a definition in a *.k8s.io group without this.
    api-approved.kubernetes.io: unapproved
spec:
  group: aadpodidentity.k8s.io
  scope: Namespaced
  names:
    kind: AzureAssignedIdentity
    listKind: AzureAssignedIdentityList
    plural: azureassignedidentities
    singular: azureassignedidentity
  versions:
    - name: v1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Pod, type: string, jsonPath: .spec.pod}
        - {name: Identity, type: string, jsonPath: .spec.azureIdentityRef.metadata.name}
        - {name: Node, type: string, jsonPath: .spec.nodename}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: Records that a pod has an identity. Identity sync writes these.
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
                azureIdentityRef:
                  description: A copy of the AzureIdentity.
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                azureBindingRef:
                  description: A copy of the AzureIdentityBinding that matched.
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                pod:
                  description: The pod's name.
                  type: string
                podNamespace:
                  description: The pod's namespace.
                  type: string
                nodename:
                  description: The node that runs the pod.
                  type: string
