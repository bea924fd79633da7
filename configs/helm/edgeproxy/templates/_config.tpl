{{/* The config file: the operator's keys, and those that the pod's layout decides. */}}
{{- define "edgeproxy.config" -}}
{{- $name := include "edgeproxy.fullname" . -}}
{{- $fixed := dict
  "apiVersion" "edgeproxy.io/v1alpha1"
  "kind" "ProxyConfig"
  "listen" ":10443"
  "admin" ":10444"
  "peers" (list (printf "%s-peers.%s.svc:10444" $name .Release.Namespace))
  "tls" (dict "certFile" "../tls/tls.crt" "keyFile" "../tls/tls.key" "clientCAFile" "../client-ca/ca.crt")
-}}
{{- range $key, $_ := $fixed -}}
{{- if hasKey $.Values.config $key -}}
{{- fail (printf "config.%s: the chart sets this key; remove it" $key) -}}
{{- end -}}
{{- end -}}
{{- $lease := dict "controllers" (dict "leaderElection" (dict "name" $name "namespace" .Release.Namespace)) -}}
{{- mergeOverwrite $lease (deepCopy .Values.config) $fixed | toYaml -}}
{{- end -}}

{{/* The audiences of the identity filters, as a JSON list. It is empty if there is no such filter. */}}
{{- define "edgeproxy.audiences" -}}
{{- $audiences := list -}}
{{- range .Values.config.filters -}}
{{- if eq .type "identity" -}}
{{- $audiences = append $audiences (default "api://AzureADTokenExchange" .audience) -}}
{{- end -}}
{{- end -}}
{{- $audiences | uniq | toJson -}}
{{- end -}}

{{/* drainPeriod, and time to release the Lease. Templates parse a duration only by adding it to a date. */}}
{{- define "edgeproxy.terminationSeconds" -}}
{{- $start := mustToDate "2006" "2000" -}}
{{- $end := mustDateModify (dig "drainPeriod" "20s" .Values.config | toString) $start -}}
{{- add (sub (unixEpoch $end) (unixEpoch $start)) 15 -}}
{{- end -}}
