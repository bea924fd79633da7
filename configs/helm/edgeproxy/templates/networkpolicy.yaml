{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "edgeproxy.metadata" (list . "") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "edgeproxy.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 10443}]
    - ports: [{port: 10444}]
      from:
        - podSelector:
            matchLabels:
              {{- include "edgeproxy.selector" . | nindent 14 }}
        {{- with .Values.networkPolicy.adminFrom }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    {{- with include "edgeproxy.tunnel" . | fromJson }}
    - ports: [{port: {{ int .first }}, endPort: {{ int .last }}}]
      {{- with $.Values.networkPolicy.tunnelFrom }}
      from:
        - podSelector:
            matchLabels:
              {{- include "edgeproxy.selector" $ | nindent 14 }}
        {{- toYaml . | nindent 8 }}
      {{- end }}
    {{- end }}
{{- end }}
