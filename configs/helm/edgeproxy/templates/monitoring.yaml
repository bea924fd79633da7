{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "edgeproxy.metadata" (list . "") | nindent 2 }}
    {{- with .Values.serviceMonitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      {{- include "edgeproxy.selector" . | nindent 6 }}
      app.kubernetes.io/component: peers
  endpoints:
    - port: admin
      interval: {{ .Values.serviceMonitor.interval }}
      # The label "node" names an edge node, not the one on which the replica runs.
      honorLabels: true
{{- end }}

{{- if .Values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "edgeproxy.metadata" (list . "") | nindent 2 }}
    {{- with .Values.prometheusRule.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  {{- .Files.Get "files/prometheus/alerts.yaml" | required "files/prometheus is empty; use a checkout with symbolic links, or a packaged chart" | nindent 2 }}
{{- end }}

{{- if .Values.dashboards.enabled }}
{{- range $path, $_ := .Files.Glob "files/grafana/*.json" }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "edgeproxy.fullname" $ }}-dashboard-{{ base $path | trimPrefix "edgeproxy-" | trimSuffix ".json" }}
  namespace: {{ default $.Release.Namespace $.Values.dashboards.namespace | quote }}
  labels:
    {{- merge (include "edgeproxy.labels" $ | fromYaml) $.Values.dashboards.labels | toYaml | nindent 4 }}
  {{- with $.Values.dashboards.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
data:
  {{ base $path }}: |
    {{- $.Files.Get $path | trim | nindent 4 }}
{{- else }}
{{- fail "files/grafana is empty; use a checkout with symbolic links, or a packaged chart" }}
{{- end }}
{{- end }}
