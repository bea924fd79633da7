{{- /* The same rights as in configs/rbac/rollout.yaml, which a test checks. */}}
{{- $controllers := (include "edgeproxy.config" . | fromYaml).controllers }}
{{- if and .Values.rbac.create (dig "rollout" "enabled" false $controllers) }}
{{ include "edgeproxy.clusterRole" (list . "-rollout") }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, delete]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [daemonsets, controllerrevisions]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
{{ include "edgeproxy.binding" (dict "root" . "suffix" "-rollout") }}
{{- end }}
