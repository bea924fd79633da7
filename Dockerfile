# docker buildx build --platform linux/amd64,linux/arm64 --build-arg VERSION=v0.1.0 --tag IMAGE .

# Go cross-compiles, so this stage runs natively whatever the target is.
FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY cmd cmd
COPY configs configs
COPY internal internal
COPY pkg pkg
ARG TARGETARCH
ARG VERSION=devel
RUN CGO_ENABLED=0 GOOS=linux GOARCH=$TARGETARCH GOARM=6 \
    go build -trimpath -ldflags "-s -w -X edgeproxy.io/edgeproxy/internal/version.Version=$VERSION" -o out/edgeproxy ./cmd/edgeproxy

# No CA bundle: the cluster's CA comes from the service account, the proxy's from --ca-file.
FROM scratch
ARG VERSION=devel
LABEL org.opencontainers.image.title="edgeproxy" \
      org.opencontainers.image.version="$VERSION" \
      org.opencontainers.image.licenses="Apache-2.0"
COPY LICENSE /LICENSE
COPY --from=build /src/out/edgeproxy /usr/local/bin/edgeproxy
ENV PATH=/usr/local/bin
# A number, so that kubelet can verify runAsNonRoot.
USER 65532:65532
EXPOSE 10443 10444
ENTRYPOINT ["/usr/local/bin/edgeproxy"]
