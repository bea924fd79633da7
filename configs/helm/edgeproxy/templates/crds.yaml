{{- $patterns := list }}
{{- if or (include "edgeproxy.audiences" . | fromJsonArray) (dig "controllers" "identitySync" "enabled" false .Values.config) }}
{{- $patterns = append $patterns "azure*.yaml" }}
{{- end }}
{{- if and .Values.crds.install (dig "controllers" "nodeGroups" "enabled" false .Values.config) }}
{{- /* Helm would refuse to take over a CRD that KubeEdge installed, and that one serves as well. */}}
{{- $present := lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" "nodegroups.apps.kubeedge.io" }}
{{- $owner := dig "metadata" "annotations" dict $present }}
{{- $ours := and (eq (get $owner "meta.helm.sh/release-name") .Release.Name) (eq (get $owner "meta.helm.sh/release-namespace") .Release.Namespace) }}
{{- if or (not $present) $ours }}
{{- $patterns = append $patterns "nodegroups.yaml" }}
{{- end }}
{{- end }}

{{- if .Values.crds.install }}
{{- /* Deleting a CRD deletes its objects, so neither a switch nor an uninstall may do it. */}}
{{- $keep := dict "metadata" (dict "annotations" (dict "helm.sh/resource-policy" "keep")) }}
{{- range $patterns }}
{{- range $path, $_ := $.Files.Glob (printf "files/crds/%s" .) }}
---
{{ merge ($.Files.Get $path | fromYaml) $keep | toYaml }}
{{- else }}
{{- fail "files/crds is empty; use a checkout with symbolic links, or a packaged chart" }}
{{- end }}
{{- end }}
{{- end }}
