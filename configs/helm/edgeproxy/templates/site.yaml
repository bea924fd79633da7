{{- /* The reference site, from examples/site. A release from before this key may lack it. */}}
{{- with .Values.site }}
{{- if .enabled }}
{{- $files := list "dns" }}
{{- if dig "network" true . }}
{{- $files = append $files "network" }}
{{- end }}
{{- /* kubeadm's kube-proxy runs on every node, and the filter apiserver-address points it at the agent. */}}
{{- $kubeadm := dig "data" "kubeconfig.conf" "" (lookup "v1" "ConfigMap" "kube-system" "kube-proxy") }}
{{- if ternary .kubeProxy (not $kubeadm) (kindIs "bool" .kubeProxy) }}
{{- $files = append $files "kube-proxy" }}
{{- end }}
{{- $domain := default "cluster.local" .clusterDomain }}
{{- range $files }}
---
{{ $.Files.Get (printf "files/site/%s.yaml" .) | required "files/site is empty; use a checkout with symbolic links, or a packaged chart" | replace "cluster.local" $domain }}
{{- end }}
{{- end }}
{{- end }}
