apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: edgeproxy-garbage-collector
rules:
  # The collector asks for metadata only, but RBAC has no such right: this lets
  # the account read every Secret. With dryRun, leave out delete.
  - apiGroups: [""]
    resources: [configmaps, secrets]
    verbs: [list, delete]
  # The referrers. Add a rule for each entry of the option referrers.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  - apiGroups: [apps]
    resources: [daemonsets, deployments, replicasets, statefulsets]
    verbs: [list]
  - apiGroups: [batch]
    resources: [cronjobs, jobs]
    verbs: [list]
  - apiGroups: [resources.gardener.cloud]
    resources: [managedresources]
    verbs: [list]
  - apiGroups: [monitoring.coreos.com]
    resources: [prometheuses]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: edgeproxy-garbage-collector
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: edgeproxy-garbage-collector}
subjects:
  - {kind: ServiceAccount, name: edgeproxy, namespace: kube-system}
