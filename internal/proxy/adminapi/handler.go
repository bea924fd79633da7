// Package adminapi answers `edgeproxy nodes` and `edgeproxy explain` for the
// whole fleet, by asking the other replicas.
package adminapi

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"edgeproxy.io/edgeproxy/internal/proxy/peers"
	wire "edgeproxy.io/edgeproxy/internal/wire/adminapi"
)

// Options are what the API needs of its replica. All are required.
type Options struct {
	// Replica is this replica's name, which others may share.
	Replica    string
	Peers      *peers.Group
	Access     Checker
	Statements func() ([]wire.Node, wire.Totals)
	// Explain answers for this replica alone.
	Explain func(context.Context, wire.Question) (*wire.Explanation, error)
}

type handler struct {
	Options
	http.ServeMux
	// instance tells this process from all others.
	instance string
}

// NewHandler serves the paths under Prefix.
func NewHandler(opts Options) http.Handler {
	h := &handler{Options: opts, instance: strings.ToLower(rand.Text())}
	h.Handle("GET "+wire.NodesPath, h.forUsers(func(ctx context.Context, _ url.Values) (any, error) {
		reports, unanswered := h.collectReports(ctx, "")
		list := merge(reports)
		list.Unanswered = unanswered
		return list, nil
	}))
	h.Handle("GET "+wire.ExplainPath, h.forUsers(func(ctx context.Context, query url.Values) (any, error) {
		return h.explain(ctx, wire.QuestionOf(query))
	}))
	h.Handle("GET "+wire.PeerNodesPath, h.forPeers(func(_ context.Context, query url.Values) (any, error) {
		if query.Get("from") == h.instance {
			return report{Instance: h.instance}, nil // the asker has its own nodes
		}
		return h.report(query.Get("node")), nil
	}))
	h.Handle("GET "+wire.PeerExplainPath, h.forPeers(func(ctx context.Context, query url.Values) (any, error) {
		return h.Explain(ctx, wire.QuestionOf(query))
	}))
	return h
}

// endpoint returns what is to be sent as JSON.
type endpoint func(context.Context, url.Values) (any, error)

func (e endpoint) encode(r *http.Request) ([]byte, error) {
	answer, err := e(r.Context(), r.URL.Query())
	if err != nil {
		return nil, err
	}
	return json.Marshal(answer)
}

func (h *handler) forUsers(e endpoint) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var body []byte
		err := authorise(r, h.Access)
		if err == nil {
			body, err = e.encode(r)
		}
		respond(w, body, err)
	}
}

func (h *handler) forPeers(e endpoint) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		body, err := h.Peers.Answer(w.Header(), r, e.encode)
		respond(w, body, err)
	}
}

// respond sends body or else, as a Kubernetes Status, err.
func respond(w http.ResponseWriter, body []byte, err error) {
	code := http.StatusOK
	if err != nil {
		code = http.StatusServiceUnavailable
		if known := (*apierrors.StatusError)(nil); errors.As(err, &known) {
			code = int(known.ErrStatus.Code)
		}
		body, _ = json.Marshal(metav1.Status{ // a Status always encodes
			TypeMeta: metav1.TypeMeta{Kind: "Status", APIVersion: "v1"}, Status: metav1.StatusFailure, Code: int32(code), Message: err.Error(),
		})
	}
	if code == http.StatusUnauthorized {
		w.Header().Set("WWW-Authenticate", "Bearer")
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "no-store")
	w.WriteHeader(code)
	_, _ = w.Write(body)
}

// explain puts the question to the replica that has the node, whose filters and
// cache are the ones that count.
func (h *handler) explain(ctx context.Context, q wire.Question) (*wire.Explanation, error) {
	if err := q.Check(); err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	reports, unanswered := h.collectReports(ctx, q.Node)
	nodes, holder := merge(reports).Items, reports[0]
	if len(nodes) > 0 && nodes[0].Connected {
		holder = reports[slices.IndexFunc(reports, func(r report) bool { return r.Replica == nodes[0].Replica })]
	}

	e := &wire.Explanation{}
	var err error
	if holder.Instance == h.instance {
		e, err = h.Explain(ctx, q)
	} else {
		err = h.Peers.Get(ctx, holder.address, wire.PeerExplainPath, q.Values(), explainTimeout+peers.Timeout, e)
		if err != nil {
			err = fmt.Errorf("replica %s: %w", holder.Replica, err)
		}
	}
	if err != nil {
		return nil, err
	}

	e.Replica, e.Unanswered = holder.Replica, unanswered
	switch {
	case e.Delivery.State != wire.StateOffline:
	case len(unanswered) > 0:
		e.Delivery.Message = "the node is offline, unless it is connected to a replica that did not answer"
	case len(nodes) == 0:
		e.Delivery.Message = "the node is offline, and no replica remembers it"
	case !nodes[0].Connected:
		e.Delivery.Message = fmt.Sprintf("the node is offline, and keeps what it had when replica %s last saw it, at %s",
			nodes[0].Replica, nodes[0].Since.UTC().Format(time.RFC3339))
	}
	return e, nil
}
