apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "edgeproxy.metadata" (list . "") | nindent 2 }}
data:
  config.yaml: |
    {{- include "edgeproxy.config" . | nindent 4 }}
