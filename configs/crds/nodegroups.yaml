apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodegroups.apps.kubeedge.io
spec:
  group: apps.kubeedge.io
  scope: Cluster
  names:
    kind: NodeGroup
    listKind: NodeGroupList
    plural: nodegroups
    singular: nodegroup
    shortNames: [ng]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      schema:
        openAPIV3Schema:
          description: Nodes that get the label apps.kubeedge.io/belonging-to, with this object's name as its value.
          type: object
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              description: The members are the nodes that either field selects.
              type: object
              properties:
                nodes:
                  description: Selects nodes by name. They need not exist yet.
                  type: array
                  items: {type: string}
                matchLabels:
                  description: Selects the nodes that have all of these labels. If it is empty it selects none.
                  type: object
                  additionalProperties: {type: string}
            status:
              type: object
              properties:
                nodeStatuses:
                  description: One entry for each node that is listed or matched, sorted by name.
                  type: array
                  items:
                    type: object
                    required: [nodeName, readyStatus, selectionStatus]
                    properties:
                      nodeName: {type: string}
                      readyStatus:
                        description: Ready, NotReady or Unknown, after the Node's Ready condition.
                        type: string
                      selectionStatus:
                        description: Succeeded if the node has this group's label, or else Failed.
                        type: string
                      selectionStatusReason:
                        description: Why the selection failed.
                        type: string
