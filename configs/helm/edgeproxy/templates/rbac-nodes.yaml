{{- if .Values.rbac.create }}
{{- $nodes := list "system:nodes" }}
{{- $approval := "system:certificates.k8s.io:certificatesigningrequests" }}

{{- with include "edgeproxy.audiences" . | fromJsonArray }}
---
{{ include "edgeproxy.clusterRole" (list $ "-identity-nodes") }}
rules:
  # Lets kubelet mount the identity filter's token.
  - apiGroups: [""]
    resources: {{ toJson . }}
    verbs: [request-serviceaccounts-token-audience]
  # The filter shows each node its own assignments only.
  - apiGroups: [aadpodidentity.k8s.io]
    resources: [azureassignedidentities]
    verbs: [get, list, watch]
---
{{ include "edgeproxy.binding" (dict "root" $ "suffix" "-identity-nodes" "groups" $nodes) }}
{{- end }}

{{- with .Values.rbac.nodes.enrolmentGroups }}
---
{{ include "edgeproxy.binding" (dict "root" $ "suffix" "-enrolment" "role" "system:node-bootstrapper" "groups" .) }}
---
{{ include "edgeproxy.binding" (dict "root" $ "suffix" "-enrolment-approval" "role" (printf "%s:nodeclient" $approval) "groups" .) }}
{{- end }}

{{- if .Values.rbac.nodes.renewal }}
---
{{ include "edgeproxy.binding" (dict "root" . "suffix" "-renewal-approval" "role" (printf "%s:selfnodeclient" $approval) "groups" $nodes) }}
{{- end }}

{{- if .Values.rbac.nodes.proxier }}
---
{{ include "edgeproxy.binding" (dict "root" . "suffix" "-node-proxier" "role" "system:node-proxier" "groups" $nodes) }}
{{- end }}
{{- end }}
