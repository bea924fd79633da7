apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: edgeproxy-autonomy
rules:
  # get is for the latest version after a conflict. RBAC cannot limit patch to tolerations.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, patch]
  # get confirms a Node's state before its pods are given a limit.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: edgeproxy-autonomy
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: edgeproxy-autonomy}
subjects:
  - {kind: ServiceAccount, name: edgeproxy, namespace: kube-system}
