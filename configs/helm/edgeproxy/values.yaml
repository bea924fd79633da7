# docs/install.md explains these values.

image:
  repository: edgeproxy  # build it from the Dockerfile, and push it to your registry
  tag: ""                # by default the chart's appVersion
  digest: ""             # sha256:…, which wins over tag
  pullPolicy: IfNotPresent
imagePullSecrets: []

replicas: 2
fullnameOverride: ""

tls:
  # The names and addresses by which nodes reach the proxy. The chart makes a CA
  # once, and a certificate whenever these change.
  hosts: []
  # A Secret with tls.crt, tls.key and, for `edgeproxy join`, ca.crt, to use instead.
  existingSecret: ""
  # The CAs that sign nodes' client certificates.
  clientCA:
    configMap: kube-root-ca.crt
    key: ca.crt

# The proxy's config (docs/configuration.md), apart from apiVersion, kind,
# listen, admin, peers and tls. filters and deniedNodes reload by themselves, and
# edgeLabel and tunnel start a roll-out. After changing another key, restart the Deployment.
config:
  filters:
    - type: topology
    - type: launch-priority
    - type: sidecar
    - type: strip
    # Only where `edgeproxy join` has made the agent listen on the filter's address.
    - type: apiserver-address
      nodeSelector: edgeproxy.io/joined=true
  deniedNodes: []
  drainPeriod: 20s
  # Label the nodes that use the proxy, and keep the proxy off them.
  # edgeLabel: true
  # kubectl logs, exec and port-forward for nodes behind NAT (docs/tunnel.md).
  # tunnel: {enabled: false, scrapes: false}
  controllers:
    garbageCollector:
      enabled: false
    identitySync:
      enabled: false
    # For workloads at sites (docs/workloads.md). The chart's rights follow each switch.
    # nodeGroups: {enabled: false}
    # autonomy: {enabled: false, nodeSelector: edgeproxy.io/edge=true, duration: 0s}
    # rollout: {enabled: false}

# The reference site of examples/site, without its sample Service (docs/reference-site.md).
site:
  enabled: false
  network: true
  kubeProxy: null  # by default unless the cluster has kubeadm's
  clusterDomain: cluster.local

log:
  level: info
  format: json

# The port for nodes. Whatever is in front of it must pass TLS through.
service:
  type: LoadBalancer
  port: 10443
  nodePort: null
  annotations: {}
  loadBalancerClass: ""
  loadBalancerSourceRanges: []
  externalTrafficPolicy: ""

serviceAccount:
  create: true
  name: ""  # by default the release's full name
  annotations: {}

rbac:
  create: true
  # Let the proxy impersonate only nodes. It takes Kubernetes 1.36, or 1.35 with
  # the feature gate ConstrainedImpersonation.
  constrainedImpersonation: false
  # Let the proxy approve its own requests for the tunnel's certificate.
  approveTunnelCertificate: true
  # What else is listed or watched on nodes, as plural[.group].
  extraResources: []
  # Rights for nodes. A kubeadm cluster already has enrolment and renewal.
  nodes:
    # Groups of bootstrap tokens whose node certificates are approved at once.
    # Only the tokens of `edgeproxy token` are in this one.
    enrolmentGroups: ["system:bootstrappers:edgeproxy"]
    # Approve each node's renewal of its own certificate.
    renewal: false
    # Bind system:node-proxier, for a kube-proxy that uses the agent's kubeconfig.
    proxier: false

crds:
  # Install the identity CRDs when the identity filter or identitySync is on, and
  # that of NodeGroups when nodeGroups is.
  install: true

podDisruptionBudget:
  enabled: true
  maxUnavailable: 1

# Closes the admin port to all but the replicas and these NetworkPolicy peers.
networkPolicy:
  enabled: false
  adminFrom: []
  # If set, it also closes the tunnel's ports to all but the replicas and these
  # peers, which must include the API server.
  tunnelFrom: []

# For the Prometheus Operator.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
prometheusRule:
  enabled: false
  labels: {}

# A ConfigMap for each dashboard, for Grafana's sidecar.
dashboards:
  enabled: false
  namespace: ""  # by default the release's
  labels:
    grafana_dashboard: "1"
  annotations: {}

# For 1,000 nodes of 30 pods and 1,000 Services; docs/performance.md has the rule for
# other sizes. Memory follows the cluster and the fleet, so it has no limit here.
resources:
  requests:
    cpu: 250m
    memory: 1536Mi

# A node that runs the proxy can read its token, so it must not be an edge node.
# Whatever you set here, the chart also rules out nodes with the label
# edgeproxy.io/edge, unless config.edgeLabel is false.
nodeSelector:
  kubernetes.io/os: linux
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        - matchExpressions:
            - {key: node-role.kubernetes.io/edge, operator: DoesNotExist}
            - {key: openyurt.io/is-edge-worker, operator: NotIn, values: ["true"]}
tolerations: []
topologySpreadConstraints: []  # by default over hosts, where possible
priorityClassName: ""
podAnnotations: {}
podLabels: {}
env: []

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile:
    type: RuntimeDefault
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
