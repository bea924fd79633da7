# yaml-language-server: $schema=config.schema.json
#
# A sample config. docs/configuration.md describes every key.
# Check it with: edgeproxy validate --config configs/edgeproxy.yaml
apiVersion: edgeproxy.io/v1alpha1
kind: ProxyConfig

listen: ":10443"          # nodes connect here
admin: "127.0.0.1:10444"  # plain HTTP: /metrics, /healthz, /readyz

# Relative paths are relative to this file.
tls:
  certFile: proxy.crt
  keyFile: proxy.key
  clientCAFile: cluster-ca.crt  # signs the nodes' client certificates

# Filters run in this order. They and deniedNodes reload when this file changes.
filters:
  - type: strip            # managedFields and kubectl's last-applied annotation
  - type: topology         # a node sees only its group's endpoints of a scoped Service
  - type: launch-priority  # containers start in order
  - type: sidecar          # Jobs finish despite their sidecars
  - type: identity         # pods get the identity that a binding gives them
  - type: cel              # a rule of your own; docs/cookbook.md has more
    name: cloud-only-services
    resources: [services]
    match: "object.metadata.?labels[?'scope'].orValue('') == 'cloud'"
    drop: true

deniedNodes: []
edgeLabel: true  # label the nodes that use the proxy with edgeproxy.io/edge

# kubectl logs, exec and port-forward for nodes behind NAT. address defaults to $POD_IP.
tunnel: {enabled: false, address: "", ports: 20000-29999, scrapes: false}

controllers:
  garbageCollector: {enabled: false, period: 1h, minimumAge: 10m, dryRun: false}
  identitySync: {enabled: false}
  nodeGroups: {enabled: false}
  autonomy: {enabled: false, nodeSelector: edgeproxy.io/edge=true, duration: 0s}  # 0s is for ever
  rollout: {enabled: false}
