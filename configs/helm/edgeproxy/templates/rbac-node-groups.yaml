{{- /* The same rights as in configs/rbac, which a test checks. */}}
{{- if .Values.rbac.create }}
{{ include "edgeproxy.clusterRole" (list . "-node-groups-reader") }}
rules:
  # To warn of NodeGroups that label nothing.
  - apiGroups: [apps.kubeedge.io]
    resources: [nodegroups]
    verbs: [list, watch]
---
{{ include "edgeproxy.binding" (dict "root" . "suffix" "-node-groups-reader") }}

{{- if dig "controllers" "nodeGroups" "enabled" false .Values.config }}
---
{{ include "edgeproxy.clusterRole" (list . "-node-groups") }}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch, patch]
  # patch is to remove the finalizer that KubeEdge left.
  - apiGroups: [apps.kubeedge.io]
    resources: [nodegroups]
    verbs: [list, watch, patch]
  - apiGroups: [apps.kubeedge.io]
    resources: [nodegroups/status]
    verbs: [patch]
  # To tell the deletion of a group from that of the CRD.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [nodegroups.apps.kubeedge.io]
    verbs: [get]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
{{ include "edgeproxy.binding" (dict "root" . "suffix" "-node-groups") }}
{{- end }}
{{- end }}
