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

.PHONY: image

# The tag is the one that the chart asks for by default.
IMAGE_TAG ?= $(shell sed -n 's/^appVersion: *//p' configs/helm/edgeproxy/Chart.yaml | tr -d '"')

image: ## Build the proxy's image and push it to IMAGE
	$(if $(IMAGE),,$(error name a repository, as in IMAGE=registry.example.com/edgeproxy))
	docker buildx build --platform linux/amd64,linux/arm64 --build-arg VERSION=$(VERSION) --tag $(IMAGE):$(IMAGE_TAG) --push .
