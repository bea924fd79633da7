# The pod network: routes between the nodes of a group, which must share a LAN.
# Each Node needs a spec.podCIDR. docs/reference-site.md has the rest.
apiVersion: v1
kind: ServiceAccount
metadata: {namespace: kube-system, name: site-network}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: site-network}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: site-network}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: site-network}
subjects: [{kind: ServiceAccount, namespace: kube-system, name: site-network}]
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {namespace: kube-system, name: site-network}
spec:
  selector:
    matchLabels: {k8s-app: site-network}
  template:
    metadata:
      labels: {k8s-app: site-network}
    spec:
      nodeSelector: {edgeproxy.io/joined: "true"}
      tolerations: [{operator: Exists}]
      priorityClassName: system-node-critical
      serviceAccountName: site-network
      hostNetwork: true
      containers:
        - name: network
          # The program is the node's own, so the site downloads next to nothing.
          image: registry.k8s.io/pause:3.10
          command: [/edgeproxy, pod-network, "--node-name=$(NODE_NAME)"]
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            # The agent itself, since cluster IPs may not work yet.
            - {name: KUBERNETES_SERVICE_HOST, value: 169.254.20.1}
            - {name: KUBERNETES_SERVICE_PORT, value: "10550"}
          securityContext:
            runAsUser: 0
            capabilities: {drop: [ALL], add: [NET_ADMIN]}
          volumeMounts:
            - {name: program, mountPath: /edgeproxy, readOnly: true}
            - {name: cni, mountPath: /etc/cni/net.d}
      volumes:
        - {name: program, hostPath: {path: /usr/local/bin/edgeproxy, type: File}}
        - {name: cni, hostPath: {path: /etc/cni/net.d, type: DirectoryOrCreate}}
