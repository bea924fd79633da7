# Values with every feature on that needs no other project's CRDs.
tls:
  hosts: [edge.example.com, 127.0.0.1]
config:
  filters:
    - type: topology
    - type: launch-priority
    - type: sidecar
    - type: identity
    - type: apiserver-address
    - type: cel
      name: internal-limits
      resources: [limitranges]
      match: "object.metadata.name == 'internal'"
      drop: true
    - type: strip
  tunnel: {enabled: true, ports: 14000-14099}
  controllers:
    garbageCollector: {enabled: true, period: 300ms, minimumAge: 1s, referrers: [replicationcontrollers]}
    identitySync: {enabled: true}
    nodeGroups: {enabled: true}
    autonomy: {enabled: true}
    rollout: {enabled: true}
rbac:
  extraResources: [ingresses.networking.k8s.io]
  nodes:
    enrolmentGroups: ["system:bootstrappers:edge"]
    renewal: true
    proxier: true
networkPolicy:
  enabled: true
  adminFrom:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: monitoring}
dashboards:
  enabled: true
