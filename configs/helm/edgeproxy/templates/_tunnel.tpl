{{/* config.tunnel with the defaults that the chart needs, and its first and last port, as JSON. It is empty while the tunnel is off. */}}
{{- define "edgeproxy.tunnel" -}}
{{- $tunnel := deepCopy (default dict .Values.config.tunnel) -}}
{{- if $tunnel.enabled -}}
{{- if and $tunnel.address (gt (int .Values.replicas) 1) -}}
{{- fail "config.tunnel.address: each replica needs an address of its own; remove this key, and each uses its pod's" -}}
{{- end -}}
{{- $ports := dig "ports" "20000-29999" $tunnel | toString | nospace | splitList "-" -}}
{{- $_ := set $tunnel "first" (first $ports | atoi) -}}
{{- $_ := set $tunnel "last" (last $ports | atoi) -}}
{{- if or (lt $tunnel.first 1024) (gt $tunnel.first $tunnel.last) (gt $tunnel.last 65535) -}}
{{- fail "config.tunnel.ports: write FIRST-LAST, from 1024 to 65535, such as 20000-29999" -}}
{{- end -}}
{{- $_ := set $tunnel "signerName" (dig "signerName" "kubernetes.io/kubelet-serving" $tunnel) -}}
{{- toJson $tunnel -}}
{{- else -}}
{}
{{- end -}}
{{- end -}}
