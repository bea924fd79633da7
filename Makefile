# `make help` lists the targets. Each one gets the programs that it needs.

VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo devel)
LDFLAGS := -X edgeproxy.io/edgeproxy/internal/version.Version=$(VERSION)

# Tests start real API servers, so more than two packages at once starve each other.
# No cached results: go cannot see that a test depends on the binary that it builds.
TESTFLAGS ?= -p 2 -count 1 -timeout 45m
RACEFLAG := $(if $(filter 1,$(RACE)),-race)

# The root module and those nested in it. tools/ has no code of its own.
MODULES = . $(patsubst %/go.mod,%,$(shell find examples configs hack -name go.mod 2>/dev/null))

.DEFAULT_GOAL := help
.PHONY: help build tools demo test test-node compat lint bench soak

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  %-10s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

build: ## Build bin/edgeproxy
	go build -ldflags '$(LDFLAGS)' -o bin/edgeproxy ./cmd/edgeproxy

tools: ## Get every program that the tests and the linter run
	hack/setup.sh all

demo: ## Run a cluster, the proxy and three agents on loopback
	@hack/setup.sh cluster
	@go build -o .tools/demo ./test/demo
	@.tools/demo

test: ## Run the tests that need no root (RACE=1 adds the race detector)
	hack/setup.sh test
	@failed=0; for module in $(MODULES); do \
		go -C $$module test $(RACEFLAG) $(TESTFLAGS) ./... || failed=1; \
	done; exit $$failed
	$(if $(RACEFLAG),go test $(TESTFLAGS) ./test/sitemodel -run TestTheLargestSite)

test-node: ## Run the tests with real nodes and sites (Linux, root)
	hack/setup.sh node
	go test -tags node $(RACEFLAG) $(TESTFLAGS) -p 1 ./test/noderig/... ./test/node/... ./test/site/...

compat: ## Check the checkout against every release (needs git history)
	hack/setup.sh test
	go test -tags compat $(TESTFLAGS) ./test/compat

# golangci-lint caches findings by content but with absolute paths. Shared between
# checkouts, the cache reports on files that are gone and misses their nolint lines.
lint: export GOLANGCI_LINT_CACHE := $(CURDIR)/.tools/lint-cache
lint: ## Run go vet and golangci-lint on every module
	hack/setup.sh lint
	@failed=0; for module in $(MODULES); do \
		echo "lint $$module"; \
		go -C $$module vet -tags node,compat ./... || failed=1; \
		(cd $$module && "$(CURDIR)/.tools/bin/golangci-lint" run --config "$(CURDIR)/.golangci.yml" ./...) || failed=1; \
	done; exit $$failed

bench: ## Measure edgeproxy beside the API server (flags go in ARGS)
	@hack/setup.sh cluster
	go run ./test/bench $(ARGS)

soak: ## Inject faults for 20 minutes
	hack/setup.sh cluster
	go test ./test/fault -v -count 1 -run TestFaults -timeout 40m -args -duration=20m

-include hack/dist.mk
