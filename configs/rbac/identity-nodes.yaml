# What nodes need for the identity filter.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: edgeproxy-identity-nodes
rules:
  # Lets kubelet mount the federated token. The resource is the filter's audience.
  - apiGroups: [""]
    resources: ["api://AzureADTokenExchange"]
    verbs: [request-serviceaccounts-token-audience]
  # The filter shows each node its own assignments only. A node that can reach
  # the API server directly sees them all; leave this out if nothing reads them.
  - apiGroups: [aadpodidentity.k8s.io]
    resources: [azureassignedidentities]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: edgeproxy-identity-nodes
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: edgeproxy-identity-nodes}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:nodes"}
