package failover

import (
	"context"
	"encoding/json"
	"net/http"
	"time"

	"edgeproxy.io/edgeproxy/internal/proxy/peers"
	wire "edgeproxy.io/edgeproxy/internal/wire/adminapi"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

// PeerPath is where a replica tells another whether it would take its nodes. /readyz
// would not do: it passes for some seconds after the API server has gone.
const PeerPath = wire.Prefix + "peer/v1/ready"

type peerAnswer struct {
	Ready bool `json:"ready"`
}

// AnswerPeer serves PeerPath.
func (c *Coordinator) AnswerPeer(w http.ResponseWriter, r *http.Request) {
	body, err := c.opts.Peers.Answer(w.Header(), r, func(r *http.Request) ([]byte, error) {
		return json.Marshal(peerAnswer{Ready: c.opts.Serving() == nil && c.opts.Probe.Confirm(r.Context()) == nil})
	})
	if err != nil {
		http.Error(w, err.Error(), http.StatusUnauthorized)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_, _ = w.Write(body)
}

// survey asks the peers. This replica may be among them, and is not ready.
func (c *Coordinator) survey(ctx context.Context, wait time.Duration) transport.PeerState {
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	answers, unanswered := peers.GetAll[peerAnswer](ctx, c.opts.Peers, PeerPath, nil)
	for _, answer := range answers {
		if answer.Ready {
			return transport.PeerReady
		}
	}
	for _, peer := range unanswered {
		c.opts.Log.Debug("a peer did not say whether it is ready", "peer", peer.Peer, "address", peer.Address, "error", peer.Error)
	}
	if len(answers) == 0 || len(unanswered) > 0 {
		return transport.PeersUnknown
	}
	return transport.NoPeerReady
}
