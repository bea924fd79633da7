{{- /* The same rights as in configs/rbac/autonomy.yaml, which a test checks. */}}
{{- $controllers := (include "edgeproxy.config" . | fromYaml).controllers }}
{{- if and .Values.rbac.create (dig "autonomy" "enabled" false $controllers) }}
{{ include "edgeproxy.clusterRole" (list . "-autonomy") }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, patch]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
{{ include "edgeproxy.binding" (dict "root" . "suffix" "-autonomy") }}
{{- end }}
