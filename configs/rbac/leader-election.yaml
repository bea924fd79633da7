# What either controller needs. Every file here assumes that the proxy runs as
# the service account kube-system/edgeproxy, with the default Lease.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: edgeproxy-leader-election
  namespace: kube-system
rules:
  # RBAC cannot limit create to one name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [edgeproxy]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: edgeproxy-leader-election
  namespace: kube-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: edgeproxy-leader-election}
subjects:
  - {kind: ServiceAccount, name: edgeproxy, namespace: kube-system}
