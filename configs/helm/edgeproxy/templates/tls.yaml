{{- if not .Values.tls.existingSecret }}
{{- $name := include "edgeproxy.fullname" . }}
{{- $hosts := concat .Values.tls.hosts (list (printf "%s.%s.svc" $name .Release.Namespace)) | uniq | sortAlpha }}

{{- /* Every node trusts this CA, so it is made once and outlives the release. */}}
{{- $ca := dict }}
{{- with lookup "v1" "Secret" .Release.Namespace (printf "%s-ca" $name) }}
{{- $ca = buildCustomCert (index .data "tls.crt") (index .data "tls.key") }}
{{- else }}
{{- $ca = genCAWithKey "edgeproxy-ca" 10950 (genPrivateKey "ecdsa") }}
{{- end }}

{{- $old := lookup "v1" "Secret" .Release.Namespace (printf "%s-tls" $name) }}
{{- $data := dig "data" dict $old }}
{{- if or (ne (get $data "ca.crt") (b64enc $ca.Cert)) (ne (dig "metadata" "annotations" "edgeproxy.io/hosts" "" $old) (join "," $hosts)) }}
{{- $addresses := list }}
{{- $names := list }}
{{- range $hosts }}
{{- if regexMatch "^[0-9.]+$|:" . }}
{{- $addresses = append $addresses . }}
{{- else }}
{{- $names = append $names . }}
{{- end }}
{{- end }}
{{- $issued := genSignedCertWithKey "edgeproxy" $addresses $names 3650 $ca (genPrivateKey "ecdsa") }}
{{- $data = dict "ca.crt" (b64enc $ca.Cert) "tls.crt" (b64enc $issued.Cert) "tls.key" (b64enc $issued.Key) }}
{{- end }}
apiVersion: v1
kind: Secret
type: kubernetes.io/tls
metadata:
  {{- include "edgeproxy.metadata" (list . "-ca") | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep
data:
  tls.crt: {{ b64enc $ca.Cert }}
  tls.key: {{ b64enc $ca.Key }}
---
apiVersion: v1
kind: Secret
type: kubernetes.io/tls
metadata:
  {{- include "edgeproxy.metadata" (list . "-tls") | nindent 2 }}
  annotations:
    edgeproxy.io/hosts: {{ join "," $hosts | quote }}
data:
  {{- toYaml $data | nindent 2 }}
{{- else if .Values.tls.hosts }}
{{- fail "tls.hosts has no effect on the certificate in tls.existingSecret; set only one of them" }}
{{- end }}
