# Laid out as kubeadm installs kube-proxy. Nothing here knows of the agent, and
# nothing listens at the server's address. The test fills in MODE.
apiVersion: v1
kind: ServiceAccount
metadata: {namespace: kube-system, name: kube-proxy}
---
apiVersion: v1
kind: ConfigMap
metadata: {namespace: kube-system, name: kube-proxy}
data:
  config.conf: |
    apiVersion: kubeproxy.config.k8s.io/v1alpha1
    kind: KubeProxyConfiguration
    clientConnection:
      kubeconfig: /var/lib/kube-proxy/kubeconfig.conf
    mode: MODE
    # The rest keeps it from writing settings of the whole machine.
    oomScoreAdj: 0
    iptables: {localhostNodePorts: false}
    conntrack: {maxPerCore: 0, tcpEstablishedTimeout: 0s, tcpCloseWaitTimeout: 0s}
  kubeconfig.conf: |
    apiVersion: v1
    kind: Config
    current-context: default
    clusters:
      - name: default
        cluster:
          server: https://192.0.2.1:6443
          certificate-authority: /var/run/secrets/kubernetes.io/serviceaccount/ca.crt
    users:
      - name: default
        user:
          tokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token
    contexts:
      - name: default
        context: {cluster: default, user: default, namespace: default}
