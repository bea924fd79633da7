# kube-proxy, which reads through its node's agent. Leave this file out on a kubeadm
# cluster: its own kube-proxy runs on every node, and is pointed at the agent.
apiVersion: v1
kind: ServiceAccount
metadata: {namespace: kube-system, name: site-kube-proxy}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: site-kube-proxy}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:node-proxier"}
subjects: [{kind: ServiceAccount, namespace: kube-system, name: site-kube-proxy}]
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {namespace: kube-system, name: site-kube-proxy}
spec:
  selector:
    matchLabels: {k8s-app: site-kube-proxy}
  template:
    metadata:
      labels: {k8s-app: site-kube-proxy}
    spec:
      nodeSelector: {edgeproxy.io/joined: "true"}
      tolerations: [{operator: Exists}]
      priorityClassName: system-node-critical
      serviceAccountName: site-kube-proxy
      hostNetwork: true
      containers:
        - name: kube-proxy
          image: registry.k8s.io/kube-proxy:v1.34.3
          command:
            - kube-proxy
            - --hostname-override=$(NODE_NAME)
            - --proxy-mode=nftables
            # With the kernel's settings left alone, it need not be privileged.
            - --conntrack-max-per-core=0
            - --conntrack-tcp-timeout-established=0
            - --conntrack-tcp-timeout-close-wait=0
            - --oom-score-adj=0
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            # The agent itself, since cluster IPs work only once kube-proxy does.
            - {name: KUBERNETES_SERVICE_HOST, value: 169.254.20.1}
            - {name: KUBERNETES_SERVICE_PORT, value: "10550"}
          securityContext:
            capabilities: {add: [NET_ADMIN]}
