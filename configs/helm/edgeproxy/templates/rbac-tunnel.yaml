{{- /* The same rights as in configs/rbac/tunnel.yaml, which a test checks. A Node's address is written as that node. */}}
{{- $tunnel := include "edgeproxy.tunnel" . | fromJson }}
{{- if and .Values.rbac.create $tunnel }}
{{ include "edgeproxy.clusterRole" (list . "-tunnel") }}
rules:
  # The CAs of the API server's clients.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [extension-apiserver-authentication]
    verbs: [get]
  {{- if $tunnel.signerName }}
  - apiGroups: [certificates.k8s.io]
    resources: [certificatesigningrequests]
    verbs: [create, get]
  {{- if .Values.rbac.approveTunnelCertificate }}
  - apiGroups: [certificates.k8s.io]
    resources: [certificatesigningrequests/approval]
    verbs: [update]
  - apiGroups: [certificates.k8s.io]
    resources: [signers]
    resourceNames: [{{ quote $tunnel.signerName }}]
    verbs: [approve]
  {{- end }}
  {{- end }}
---
{{ include "edgeproxy.binding" (dict "root" . "suffix" "-tunnel") }}
{{- end }}
