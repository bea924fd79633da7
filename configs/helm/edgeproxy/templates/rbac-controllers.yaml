{{- /* The same rights as in configs/rbac, which a test checks. */}}
{{- if .Values.rbac.create }}
{{- $controllers := (include "edgeproxy.config" . | fromYaml).controllers }}
{{- $collector := default dict $controllers.garbageCollector }}
{{- $sync := default dict $controllers.identitySync }}

{{- if $collector.enabled }}
{{- $referrers := list
  "pods" "daemonsets.apps" "deployments.apps" "replicasets.apps" "statefulsets.apps" "cronjobs.batch" "jobs.batch"
  "managedresources.resources.gardener.cloud" "prometheuses.monitoring.coreos.com"
}}
---
{{ include "edgeproxy.clusterRole" (list . "-garbage-collector") }}
rules:
  - apiGroups: [""]
    resources: [configmaps, secrets]
    verbs: [list{{ if not $collector.dryRun }}, delete{{ end }}]
  {{- include "edgeproxy.rules" (dict "resources" (concat $referrers (default list $collector.referrers)) "verbs" (list "list")) }}
---
{{ include "edgeproxy.binding" (dict "root" . "suffix" "-garbage-collector") }}
{{- end }}

{{- if $sync.enabled }}
---
{{ include "edgeproxy.clusterRole" (list . "-identity-sync") }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch]
  - apiGroups: [aadpodidentity.k8s.io]
    resources: [azureidentities, azureidentitybindings]
    verbs: [get, list, watch]
  - apiGroups: [aadpodidentity.k8s.io]
    resources: [azurepodidentityexceptions]
    verbs: [list, watch]
  - apiGroups: [aadpodidentity.k8s.io]
    resources: [azureassignedidentities]
    verbs: [list, watch, create, update, delete]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
{{ include "edgeproxy.binding" (dict "root" . "suffix" "-identity-sync") }}
{{- end }}

{{- $leads := false }}
{{- range list "garbageCollector" "identitySync" "nodeGroups" "autonomy" "rollout" }}
{{- $leads = or $leads (dig . "enabled" false $controllers) }}
{{- end }}
{{- if $leads }}
{{- $name := printf "%s-leader-election" (include "edgeproxy.fullname" .) }}
{{- $namespace := default .Release.Namespace $controllers.leaderElection.namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ quote $namespace }}
  labels:
    {{- include "edgeproxy.labels" . | nindent 4 }}
rules:
  # RBAC cannot limit create to one name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ quote $controllers.leaderElection.name }}]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  namespace: {{ quote $namespace }}
  labels:
    {{- include "edgeproxy.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "edgeproxy.serviceAccount" . }}, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
{{- end }}
