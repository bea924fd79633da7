package apirequest

import apierrors "k8s.io/apimachinery/pkg/api/errors"

// ErrNoTunnel refuses a request that Streams, on a link that cannot carry it.
func ErrNoTunnel() error {
	return apierrors.NewBadRequest("edgeproxy does not carry exec, attach, port-forward, proxy or followed logs " +
		"unless the proxy has tunnel.enabled, and it and the agent are recent enough; ask the API server directly")
}
