apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: edgeproxy-node-groups
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch, patch]
  # patch is to remove the finalizer that KubeEdge left.
  - apiGroups: [apps.kubeedge.io]
    resources: [nodegroups]
    verbs: [list, watch, patch]
  - apiGroups: [apps.kubeedge.io]
    resources: [nodegroups/status]
    verbs: [patch]
  # To tell the deletion of a group from that of the CRD.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [nodegroups.apps.kubeedge.io]
    verbs: [get]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: edgeproxy-node-groups
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: edgeproxy-node-groups}
subjects:
  - {kind: ServiceAccount, name: edgeproxy, namespace: kube-system}
