# CoreDNS on every node, behind a Service that is scoped to the node's group.
# NewWorld fills in the words that start with a dollar sign.
apiVersion: v1
kind: ServiceAccount
metadata: {namespace: kube-system, name: coredns}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: coredns}
rules:
  - {apiGroups: [""], resources: [endpoints, services, pods, namespaces], verbs: [list, watch]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: coredns}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: coredns}
subjects: [{kind: ServiceAccount, namespace: kube-system, name: coredns}]
---
apiVersion: v1
kind: ConfigMap
metadata: {namespace: kube-system, name: coredns}
data:
  # No cache, so that each answer is from what the agent serves at that moment.
  Corefile: |
    .:53 {
        errors
        ready
        kubernetes $DOMAIN
    }
---
apiVersion: v1
kind: Service
metadata:
  namespace: kube-system
  name: kube-dns
  annotations: {apps.kubeedge.io/service-topology: range-nodegroup}
spec:
  clusterIP: $ADDRESS
  selector: {k8s-app: kube-dns}
  ports:
    - {name: dns, port: 53, protocol: UDP}
    - {name: dns-tcp, port: 53, protocol: TCP}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {namespace: kube-system, name: coredns}
spec:
  selector:
    matchLabels: {k8s-app: kube-dns}
  template:
    metadata:
      labels: {k8s-app: kube-dns}
    spec:
      serviceAccountName: coredns
      dnsPolicy: Default
      terminationGracePeriodSeconds: 5
      containers:
        - name: coredns
          image: $IMAGE
          imagePullPolicy: Never
          command: [/coredns, -conf, /etc/coredns/Corefile]
          readinessProbe:
            httpGet: {path: /ready, port: 8181}
            periodSeconds: 2
            timeoutSeconds: 10
          volumeMounts:
            - {name: program, mountPath: /coredns, readOnly: true}
            - {name: config, mountPath: /etc/coredns}
      volumes:
        # Not in the image, of which the runtime makes a whole copy for each container.
        - {name: program, hostPath: {path: "$PROGRAM"}}
        - {name: config, configMap: {name: coredns}}
