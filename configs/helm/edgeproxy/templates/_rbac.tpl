{{/* Rules that allow "verbs" on "resources", which are written as plural[.group]. */}}
{{- define "edgeproxy.rules" -}}
{{- $groups := dict -}}
{{- range .resources | uniq | sortAlpha -}}
{{- $parts := splitList "." . -}}
{{- $group := rest $parts | join "." -}}
{{- $_ := set $groups $group (append (get $groups $group | default list) (first $parts)) -}}
{{- end -}}
{{- range $group, $resources := $groups }}
  - apiGroups: [{{ quote $group }}]
    resources: {{ toJson $resources }}
    verbs: {{ toJson $.verbs }}
{{- end -}}
{{- end -}}

{{/* The start of a ClusterRole, up to its rules. Takes the root context and a suffix. */}}
{{- define "edgeproxy.clusterRole" -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "edgeproxy.fullname" (first .) }}{{ last . }}
  labels:
    {{- include "edgeproxy.labels" (first .) | nindent 4 }}
{{- end -}}

{{/*
A ClusterRoleBinding named with "suffix". It binds "role", by default the chart's
of the same name, to "groups", by default to the proxy's account.
*/}}
{{- define "edgeproxy.binding" -}}
{{- $name := printf "%s%s" (include "edgeproxy.fullname" .root) .suffix -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "edgeproxy.labels" .root | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ default $name .role | quote }}}
subjects:
  {{- range .groups }}
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: {{ quote . }}}
  {{- else }}
  - {kind: ServiceAccount, name: {{ include "edgeproxy.serviceAccount" .root }}, namespace: {{ .root.Release.Namespace | quote }}}
  {{- end }}
{{- end -}}
