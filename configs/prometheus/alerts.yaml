# docs/troubleshooting.md says what to do about each alert.
#
# A node has series on every replica that it has visited, so each rule about
# nodes aggregates by node. Only with metrics.perNode can a rule name a node.
groups:
  - name: edgeproxy
    rules:
      - alert: EdgeproxyDown
        expr: absent(edgeproxy_connected_nodes)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No edgeproxy replica answers Prometheus.
      # A replica is a target that lately had the proxy's metrics, whatever its job is called.
      - alert: EdgeproxyReplicaDown
        expr: up == 0 and on (job, instance) last_over_time(edgeproxy_connected_nodes[6h])
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The replica {{ $labels.instance }} does not answer Prometheus.
      - alert: EdgeproxyReplicaCutOff
        expr: edgeproxy_api_server_reachable == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The replica {{ $labels.instance }} cannot reach the API server.
      - alert: EdgeproxyNodesStranded
        expr: edgeproxy_connected_nodes > 0 and on (job, instance) edgeproxy_api_server_reachable == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} nodes are still on the replica {{ $labels.instance }}, which cannot reach the API server."
      - alert: EdgeproxyCacheStale
        expr: edgeproxy_informers_failing > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The replica {{ $labels.instance }} cannot watch {{ $value }} resources, so its nodes miss changes.
      - alert: EdgeproxyConfigRejected
        expr: edgeproxy_config_last_reload_successful == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The replica {{ $labels.instance }} did not load its changed config.
      - alert: EdgeproxyCertificateExpiring
        expr: min(edgeproxy_certificate_expiry_timestamp_seconds) - time() < 14 * 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The serving certificate expires in {{ $value | humanizeDuration }}.
      # A new rule fails before its series is first scraped, which is no increase.
      - alert: EdgeproxyFilterErrors
        expr: |
          sum by (filter) (
            increase(edgeproxy_filter_errors_total[15m]) > 0
              or (edgeproxy_filter_errors_total > 0 unless edgeproxy_filter_errors_total offset 15m)
          )
        labels: {severity: warning}
        annotations:
          summary: The filter {{ $labels.filter }} fails, so nodes may hold old copies of objects.
      - alert: EdgeproxyForwardingErrors
        expr: |
          sum(rate(edgeproxy_forwarded_requests_total{code=~"5.."}[5m]))
            / sum(rate(edgeproxy_forwarded_requests_total[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of nodes' requests end in a server error."
      - alert: EdgeproxyRefusals
        expr: sum by (reason) (rate(edgeproxy_refusals_total{reason=~"certificate|denied_node|guarded_write|limit_.*"}[5m])) > 0
        for: 15m
        labels: {severity: info}
        annotations:
          summary: The proxy keeps refusing nodes, for the reason {{ $labels.reason }}.
      - alert: EdgeproxyNoLeader
        expr: max(edgeproxy_controllers_enabled) > 0 unless max(edgeproxy_controller_leader) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Controllers are turned on, but no replica runs them.
      - alert: EdgeproxyGarbageCollectorFailing
        expr: |
          sum(increase(edgeproxy_gc_sweeps_total{result="failure"}[3h])) > 0
            unless sum(increase(edgeproxy_gc_sweeps_total{result="success"}[3h])) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: No recent sweep of the garbage collector has succeeded.
      - alert: EdgeproxyIdentitySyncFailing
        expr: sum(rate(edgeproxy_identity_syncs_total{result="failure"}[10m])) > 0 or max(edgeproxy_identity_missing_crds) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Identity sync cannot write assignments, or its CRDs are missing.

  - name: edgeproxy-nodes
    rules:
      # A Node with the edge label is expected for as long as it exists. Where no Node has
      # that label, a look back remembers the nodes for a day. Nothing is known of any
      # node if no replica is scraped, or metrics.perNode was turned off.
      - alert: EdgeproxyNodeOffline
        expr: |
          max by (node, group) (
            edgeproxy_node_expected
              or (last_over_time(edgeproxy_node_info[24h]) unless on () last_over_time(edgeproxy_group_expected_nodes[24h]))
          )
            unless on (node) edgeproxy_node_connected == 1
            and on () edgeproxy_connected_nodes
            unless on () (edgeproxy_connected_nodes > 0 unless on (job, instance) edgeproxy_node_connected)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The node {{ $labels.node }}{{ with $labels.group }} of {{ . }}{{ end }} is connected to no replica.
      # A replica of a release without the series of groups may have the site's nodes.
      - alert: EdgeproxySiteOffline
        expr: |
          max by (group) (edgeproxy_group_expected_nodes{group!=""})
            unless on (group) edgeproxy_group_connected_nodes
            unless on () (edgeproxy_connected_nodes > 0 unless on (job, instance) edgeproxy_group_connected_nodes)
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: None of the {{ $value }} nodes of {{ $labels.group }} is connected.
      - alert: EdgeproxySiteOverBudget
        expr: |
          30 * sum by (group) (increase(edgeproxy_group_wire_bytes_total[1d]))
            / max by (group) (edgeproxy_group_budget_bytes) > 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: At its last day's rate, {{ $labels.group }} uses {{ $value | humanizePercentage }} of its data budget in 30 days.
      - alert: EdgeproxyNodeCertificateExpiring
        expr: max by (node, group) (edgeproxy_node_certificate_expiry_timestamp_seconds) - time() < 2 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The node {{ $labels.node }}{{ with $labels.group }} of {{ . }}{{ end }} has not renewed its certificate.
      - alert: EdgeproxyNodeStoreFailing
        expr: max by (node, group) (edgeproxy_node_store_failing) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The node {{ $labels.node }}{{ with $labels.group }} of {{ . }}{{ end }} cannot write its store, and would restart with old data.
      - alert: EdgeproxyNodeLagging
        expr: |
          max by (node, group) (edgeproxy_node_lag_seconds * on (job, instance, node) group_left (group) edgeproxy_node_info) > 30
            or max(edgeproxy_max_lag_seconds unless on (job, instance) edgeproxy_node_lag_seconds) > 30
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ with $labels.node }}The node {{ . }}{{ else }}A node{{ end }}{{ with $labels.group }} of {{ . }}{{ end }} is {{ $value | humanizeDuration }} behind."
      - alert: EdgeproxyNodeFlapping
        expr: |
          sum by (node) (increase(edgeproxy_node_reconnects_total[30m]))
            * on (node) group_right () max by (node, group) (edgeproxy_node_info) > 10
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The node {{ $labels.node }}{{ with $labels.group }} of {{ . }}{{ end }} keeps reconnecting.
      - alert: EdgeproxyTunnelOutOfPorts
        expr: edgeproxy_tunnel_nodes_without_port > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The replica {{ $labels.instance }} has no tunnel port for {{ $value }} of its nodes.

  # These cover agents that are too old to report over the link, where Prometheus can scrape them.
  - name: edgeproxy-agents
    rules:
      - alert: EdgeproxyAgentStoreFailing
        expr: edgeproxy_agent_store_failing == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The agent {{ $labels.instance }} cannot write its store, and would restart with old data.
      - alert: EdgeproxyAgentCertificateExpiring
        expr: edgeproxy_agent_certificate_expiry_timestamp_seconds - time() < 2 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The agent {{ $labels.instance }} has not renewed its certificate.
