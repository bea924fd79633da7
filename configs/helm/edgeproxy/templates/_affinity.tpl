{{/* The label that the proxy gives to nodes, or nothing if config.edgeLabel is off. */}}
{{- define "edgeproxy.edgeLabel" -}}
{{- if dig "edgeLabel" true .Values.config -}}edgeproxy.io/edge{{- end -}}
{{- end -}}

{{/* The operator's affinity, and a requirement against that label. A node needs to match only one term, so each gets it. */}}
{{- define "edgeproxy.affinity" -}}
{{- $affinity := deepCopy (default dict .Values.affinity) -}}
{{- with include "edgeproxy.edgeLabel" . -}}
{{- $notEdge := dict "key" . "operator" "DoesNotExist" -}}
{{- $node := default dict $affinity.nodeAffinity -}}
{{- $required := default dict $node.requiredDuringSchedulingIgnoredDuringExecution -}}
{{- range $term := $required.nodeSelectorTerms -}}
{{- /* An empty term matches no node, and must not come to match some. */ -}}
{{- if and $term (or $term.matchExpressions $term.matchFields) -}}
{{- $_ := set $term "matchExpressions" (append (default list $term.matchExpressions) $notEdge) -}}
{{- end -}}
{{- else -}}
{{- $_ := set $required "nodeSelectorTerms" (list (dict "matchExpressions" (list $notEdge))) -}}
{{- end -}}
{{- $_ := set $node "requiredDuringSchedulingIgnoredDuringExecution" $required -}}
{{- $_ := set $affinity "nodeAffinity" $node -}}
{{- end -}}
{{- toYaml $affinity -}}
{{- end -}}
