apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: edgeproxy-identity-sync
rules:
  # get confirms that an object is gone before its assignments are deleted.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch]
  - apiGroups: [aadpodidentity.k8s.io]
    resources: [azureidentities, azureidentitybindings]
    verbs: [get, list, watch]
  - apiGroups: [aadpodidentity.k8s.io]
    resources: [azurepodidentityexceptions]
    verbs: [list, watch]
  - apiGroups: [aadpodidentity.k8s.io]
    resources: [azureassignedidentities]
    verbs: [list, watch, create, update, delete]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: edgeproxy-identity-sync
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: edgeproxy-identity-sync}
subjects:
  - {kind: ServiceAccount, name: edgeproxy, namespace: kube-system}
