{{/* Short enough for the longest suffix of a Service's name. */}}
{{- define "edgeproxy.fullname" -}}
{{- $name := ternary .Release.Name (printf "%s-edgeproxy" .Release.Name) (contains "edgeproxy" .Release.Name) -}}
{{- default $name .Values.fullnameOverride | trunc 57 | trimSuffix "-" -}}
{{- end -}}

{{- define "edgeproxy.selector" -}}
app.kubernetes.io/name: edgeproxy
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "edgeproxy.labels" -}}
{{ include "edgeproxy.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end -}}

{{/* The metadata of a namespaced object. Takes the root context and a suffix. */}}
{{- define "edgeproxy.metadata" -}}
{{- $root := first . -}}
name: {{ include "edgeproxy.fullname" $root }}{{ last . }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- include "edgeproxy.labels" $root | nindent 2 }}
{{- end -}}

{{- define "edgeproxy.serviceAccount" -}}
{{- if .Values.serviceAccount.create -}}
{{- default (include "edgeproxy.fullname" .) .Values.serviceAccount.name -}}
{{- else -}}
{{- required "serviceAccount.name: name the account to use, or set serviceAccount.create" .Values.serviceAccount.name -}}
{{- end -}}
{{- end -}}

{{- define "edgeproxy.image" -}}
{{- with .Values.image -}}
image: "{{ .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ default $.Chart.AppVersion .tag }}{{ end }}"
imagePullPolicy: {{ .pullPolicy }}
{{- end -}}
{{- end -}}
