# CoreDNS on every edge node, behind a Service that is scoped to the node's group.
# `edgeproxy join` gives kubelet its address. The cluster's own DNS is left alone.
apiVersion: v1
kind: ServiceAccount
metadata: {namespace: kube-system, name: site-dns}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: site-dns}
rules:
  - {apiGroups: [""], resources: [endpoints, services, pods, namespaces], verbs: [list, watch]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: site-dns}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: site-dns}
subjects: [{kind: ServiceAccount, namespace: kube-system, name: site-dns}]
---
apiVersion: v1
kind: ConfigMap
metadata: {namespace: kube-system, name: site-dns}
data:
  # The cluster's names are not cached, so that they follow a failover at once.
  Corefile: |
    cluster.local:53 {
        errors
        ready
        kubernetes
    }
    .:53 {
        errors
        cache
        forward . /etc/resolv.conf
    }
---
apiVersion: v1
kind: Service
metadata:
  namespace: kube-system
  name: site-dns
  annotations: {apps.kubeedge.io/service-topology: range-nodegroup}
spec:
  selector: {k8s-app: site-dns}
  ports:
    - {name: dns, port: 53, protocol: UDP}
    - {name: dns-tcp, port: 53, protocol: TCP}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {namespace: kube-system, name: site-dns}
spec:
  selector:
    matchLabels: {k8s-app: site-dns}
  template:
    metadata:
      labels: {k8s-app: site-dns}
    spec:
      nodeSelector: {edgeproxy.io/edge: "true"}
      priorityClassName: system-cluster-critical
      serviceAccountName: site-dns
      dnsPolicy: Default
      terminationGracePeriodSeconds: 5
      containers:
        - name: coredns
          image: registry.k8s.io/coredns/coredns:v1.12.1
          command: [/coredns, -conf, /etc/coredns/Corefile]
          readinessProbe:
            httpGet: {path: /ready, port: 8181}
            periodSeconds: 2
            timeoutSeconds: 10
          securityContext:
            capabilities: {drop: [ALL], add: [NET_BIND_SERVICE]}
          volumeMounts:
            - {name: config, mountPath: /etc/coredns}
      volumes:
        - {name: config, configMap: {name: site-dns}}
