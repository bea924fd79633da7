{{- $used := or (include "edgeproxy.audiences" . | fromJsonArray) (dig "controllers" "identitySync" "enabled" false .Values.config) }}
{{- if and .Values.crds.install $used }}
{{- /* Deleting a CRD deletes its objects, so neither a switch nor an uninstall may do it. */}}
{{- $keep := dict "metadata" (dict "annotations" (dict "helm.sh/resource-policy" "keep")) }}
{{- range $path, $_ := .Files.Glob "files/crds/*.yaml" }}
---
{{ merge ($.Files.Get $path | fromYaml) $keep | toYaml }}
{{- else }}
{{- fail "files/crds is empty; use a checkout with symbolic links, or a packaged chart" }}
{{- end }}
{{- end }}
