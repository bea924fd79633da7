version: "2"

run:
  build-tags: [node, compat]
  timeout: 20m

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - gochecknoinits
    - gocritic
    - misspell
    - nilerr
    - nolintlint
    - revive
    - unconvert
    - usestdlibvars
    - wastedassign
  settings:
    # The sides of docs/architecture.md. Tests in test/ may use them all.
    depguard:
      rules:
        node-side:
          files: ["**/internal/agent/**"]
          deny:
            - {pkg: edgeproxy.io/edgeproxy/internal/proxy, desc: "the agent runs on a node; move what both sides need to internal/wire or internal/kube"}
            - {pkg: edgeproxy.io/edgeproxy/internal/cli, desc: "commands use the agent, never the reverse"}
        cloud-side:
          files: ["**/internal/proxy/**"]
          deny:
            - {pkg: edgeproxy.io/edgeproxy/internal/agent, desc: "the proxy runs in the cloud; move what both sides need to internal/wire or internal/kube"}
            - {pkg: edgeproxy.io/edgeproxy/internal/cli, desc: "commands use the proxy, never the reverse"}
        no-side:
          files:
            - "**/internal/**"
            - "**/pkg/**"
            - "!**/internal/{agent,proxy,cli}/**"
          deny:
            - {pkg: edgeproxy.io/edgeproxy/internal/agent, desc: "both sides use this package, so it may depend on neither"}
            - {pkg: edgeproxy.io/edgeproxy/internal/proxy, desc: "both sides use this package, so it may depend on neither"}
            - {pkg: edgeproxy.io/edgeproxy/internal/cli, desc: "both sides use this package, so it may not depend on a command"}
    # misspell has no locale set, so it accepts British spelling beside Go's own.
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets:
      - std-error-handling
    rules:
      # The dashboards use the classic schema on purpose: its successor needs Grafana 12.
      - linters: [staticcheck]
        text: "SA1019: dashboard.(New)?DashboardBuilder is deprecated"

formatters:
  enable:
    - gofmt

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
