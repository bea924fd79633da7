apiVersion: edgeproxy.io/v1alpha1
kind: ProxyConfig
filters:
  - type: tenant
    label: example.com/customer
  - type: topology
