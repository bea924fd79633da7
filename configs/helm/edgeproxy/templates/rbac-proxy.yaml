{{- if .Values.rbac.create }}
{{- $kubelet := list
  "nodes" "pods" "services" "configmaps" "secrets"
  "runtimeclasses.node.k8s.io" "csidrivers.storage.k8s.io" "resourceslices.resource.k8s.io"
  "certificatesigningrequests.certificates.k8s.io" "clustertrustbundles.certificates.k8s.io" "podcertificaterequests.certificates.k8s.io"
}}
{{- $kubeProxy := list "nodes" "services" "endpointslices.discovery.k8s.io" "servicecidrs.networking.k8s.io" }}
{{- $coreDNS := list "namespaces" "pods" "services" "endpoints" "endpointslices.discovery.k8s.io" }}
{{- $cached := concat $kubelet $kubeProxy $coreDNS .Values.rbac.extraResources }}
{{- range .Values.config.filters }}
{{- $cached = concat $cached (without (default list .resources) "*") }}
{{- if eq .type "identity" }}
{{- range list "azureidentities" "azureidentitybindings" "azurepodidentityexceptions" "azureassignedidentities" }}
{{- $cached = append $cached (printf "%s.aadpodidentity.k8s.io" .) }}
{{- end }}
{{- end }}
{{- end }}
{{ include "edgeproxy.clusterRole" (list . "") }}
rules:
  # Who a caller is, and what it may subscribe to.
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
  # A node's requests and renewals run as that node.
  {{- if .Values.rbac.constrainedImpersonation }}
  {{- if semverCompare "<1.35.0-0" .Capabilities.KubeVersion.Version }}
  {{- fail (printf "rbac.constrainedImpersonation: Kubernetes %s lacks this feature, which is on from 1.36" .Capabilities.KubeVersion.Version) }}
  {{- end }}
  - apiGroups: [authentication.k8s.io]
    resources: [nodes]
    verbs: ["impersonate:arbitrary-node"]
  # What it may ask for as a node. The node's own rights still decide.
  - apiGroups: ["*"]
    resources: ["*"]
    verbs:
      {{- range list "get" "list" "watch" "create" "update" "patch" "delete" "deletecollection" }}
      - impersonate-on:arbitrary-node:{{ . }}
      {{- end }}
  - nonResourceURLs: ["*"]
    verbs: ["impersonate-on:arbitrary-node:get"]
  {{- else }}
  # These rules cannot limit user names to a prefix.
  - apiGroups: [""]
    resources: [users]
    verbs: [impersonate]
  - apiGroups: [""]
    resources: [groups]
    resourceNames: ["system:nodes"]
    verbs: [impersonate]
  {{- end }}
  # The printer columns of custom resources.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [get]
  # Filters' warnings are Events. get is to check a write: nodes may update
  # Events, but not read them.
  - apiGroups: [""]
    resources: [events]
    verbs: [create, get]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [get]
  # What nodes subscribe to and filters read. get is to check a write.
  {{- include "edgeproxy.rules" (dict "resources" $cached "verbs" (list "get" "list" "watch")) }}
---
{{ include "edgeproxy.binding" (dict "root" . "suffix" "") }}
{{- end }}
