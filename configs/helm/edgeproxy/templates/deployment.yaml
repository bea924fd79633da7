{{- $name := include "edgeproxy.fullname" . -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "edgeproxy.metadata" (list . "") | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      {{- include "edgeproxy.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "edgeproxy.selector" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      {{- /* No checksum of the config: a roll-out would reconnect every node, and a reload does not. */}}
      {{- $annotations := deepCopy (default dict .Values.podAnnotations) }}
      {{- /* But the tunnel's keys must take effect together with its rights and its NetworkPolicy. */}}
      {{- with include "edgeproxy.tunnel" . | fromJson }}
      {{- $_ := set $annotations "edgeproxy.io/tunnel-config" (toJson . | sha256sum | trunc 16) }}
      {{- end }}
      {{- with $annotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "edgeproxy.serviceAccount" . }}
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ include "edgeproxy.terminationSeconds" . }}
      securityContext:
        {{- toYaml .Values.podSecurityContext | nindent 8 }}
      {{- range $key, $value := pick .Values "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" }}
      {{- if $value }}
      {{- dict $key $value | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      {{- with include "edgeproxy.affinity" . | fromYaml }}
      affinity:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      topologySpreadConstraints:
        {{- with .Values.topologySpreadConstraints }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              {{- include "edgeproxy.selector" . | nindent 14 }}
        {{- end }}
      containers:
        - name: edgeproxy
          {{- include "edgeproxy.image" . | nindent 10 }}
          args:
            - serve
            - --config=/etc/edgeproxy/config/config.yaml
            - --log-level={{ .Values.log.level }}
            - --log-format={{ .Values.log.format }}
          env:
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
          {{- with .Values.env }}
            {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - {name: nodes, containerPort: 10443}
            - {name: admin, containerPort: 10444}
          {{- /* A replica that has lost the API server must leave the Service before its nodes' leases run out. */}}
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 2
            timeoutSeconds: 3
          {{- /* /healthz passes during the first sync, so no startup probe is needed. */}}
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            timeoutSeconds: 5
            failureThreshold: 6
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            {{- toYaml .Values.securityContext | nindent 12 }}
          {{- /* No subPath: kubelet does not update such a mount. */}}
          volumeMounts:
            - {name: config, mountPath: /etc/edgeproxy/config, readOnly: true}
            - {name: tls, mountPath: /etc/edgeproxy/tls, readOnly: true}
            - {name: client-ca, mountPath: /etc/edgeproxy/client-ca, readOnly: true}
      volumes:
        - name: config
          configMap:
            name: {{ $name }}
        - name: tls
          secret:
            secretName: {{ default (printf "%s-tls" $name) .Values.tls.existingSecret | quote }}
        - name: client-ca
          configMap:
            name: {{ .Values.tls.clientCA.configMap | quote }}
            items:
              - {key: {{ .Values.tls.clientCA.key | quote }}, path: ca.crt}
