apiVersion: v2
name: edgeproxy
description: Filters a cluster's objects for each edge node, and sends the node only the differences
type: application
version: 0.1.0
appVersion: v0.1.0
kubeVersion: ">=1.31.0-0"
