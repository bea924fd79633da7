{{- $service := .Values.service -}}
apiVersion: v1
kind: Service
metadata:
  {{- include "edgeproxy.metadata" (list . "") | nindent 2 }}
  annotations:
    {{- /* For `edgeproxy token`. */}}
    edgeproxy.io/tls-secret: {{ default (printf "%s-tls" (include "edgeproxy.fullname" .)) .Values.tls.existingSecret | quote }}
    {{- with $service.annotations }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  {{- range $key, $value := pick $service "type" "loadBalancerClass" "loadBalancerSourceRanges" "externalTrafficPolicy" }}
  {{- if $value }}
  {{- dict $key $value | toYaml | nindent 2 }}
  {{- end }}
  {{- end }}
  selector:
    {{- include "edgeproxy.selector" . | nindent 4 }}
  ports:
    - name: nodes
      port: {{ $service.port }}
      targetPort: nodes
      {{- with $service.nodePort }}
      nodePort: {{ . }}
      {{- end }}
---
# How replicas and Prometheus find every replica. One that drains, or has lost the
# API server, is not ready but may still have nodes.
apiVersion: v1
kind: Service
metadata:
  {{- include "edgeproxy.metadata" (list . "-peers") | nindent 2 }}
    app.kubernetes.io/component: peers
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "edgeproxy.selector" . | nindent 4 }}
  ports:
    - {name: admin, port: 10444, targetPort: admin}
