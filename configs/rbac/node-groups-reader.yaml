# With the controller off, this lets the proxy warn of NodeGroups that label nothing.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: edgeproxy-node-groups-reader
rules:
  - apiGroups: [apps.kubeedge.io]
    resources: [nodegroups]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: edgeproxy-node-groups-reader
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: edgeproxy-node-groups-reader}
subjects:
  - {kind: ServiceAccount, name: edgeproxy, namespace: kube-system}
