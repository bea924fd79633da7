apiVersion: v1
kind: List
items:
  - {apiVersion: v1, kind: Node, metadata: {name: red-1, labels: {example.com/customer: red}}}
  - {apiVersion: v1, kind: Node, metadata: {name: blue-1, labels: {example.com/customer: blue}}}
  - {apiVersion: v1, kind: Namespace, metadata: {name: red, labels: {example.com/customer: red}}}
  - {apiVersion: v1, kind: Service, metadata: {name: till, namespace: red}}
  - {apiVersion: v1, kind: Service, metadata: {name: kube-dns, namespace: kube-system}}
