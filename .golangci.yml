version: "2"

run:
  build-tags: [node]
  timeout: 20m

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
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
