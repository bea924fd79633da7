# Release binaries. The Dockerfile builds with the same flags.

DIST_ARCHES ?= amd64 arm64 arm

.PHONY: dist

# GOARM=6 also runs on ARMv7 boards; the other way round it would not.
dist: ## Build static Linux binaries and their checksums in dist/
	rm -rf dist
	mkdir dist
	for arch in $(DIST_ARCHES); do \
		CGO_ENABLED=0 GOOS=linux GOARCH=$$arch GOARM=6 \
			go build -trimpath -ldflags '-s -w $(LDFLAGS)' -o dist/edgeproxy-linux-$$arch ./cmd/edgeproxy || exit 1; \
	done
	cd dist && sha256sum edgeproxy-* >SHA256SUMS
