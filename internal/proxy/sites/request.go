package sites

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"

	"edgeproxy.io/edgeproxy/internal/excerpt"
	"edgeproxy.io/edgeproxy/internal/proxy/access"
	"edgeproxy.io/edgeproxy/internal/sleep"
	"edgeproxy.io/edgeproxy/internal/wire/roster"
	"edgeproxy.io/edgeproxy/pkg/filter"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

const (
	patchTimeout = 30 * time.Second
	// askWithin is how soon after it connects an agent with the exchange on asks for its roster.
	askWithin = 15 * time.Second
)

// Annotator sets roster.Annotation on a Node or, with a nil value, removes it.
type Annotator func(ctx context.Context, node string, value *string) error

// NewAnnotator patches each Node as that node, so the proxy needs no right to write Nodes.
func NewAnnotator(cluster *rest.Config) (Annotator, error) {
	transports, err := access.NewTransports(cluster)
	return func(ctx context.Context, node string, value *string) error {
		ctx, cancel := context.WithTimeout(ctx, patchTimeout)
		defer cancel()
		client, err := metadata.NewForConfigAndClient(cluster, &http.Client{Transport: transports.As(access.Caller{Node: node})})
		if err != nil {
			return err
		}
		encoded, _ := json.Marshal(value) // a string or null
		patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%s}}}`, roster.Annotation, encoded)
		_, err = client.Resource(filter.Nodes()).Patch(ctx, node, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: "edgeproxy"})
		return err
	}, err
}

// Answer serves a request for roster.Path that came over a node's link.
func (d *Directory) Answer(ctx context.Context, node string, r transport.Request) transport.Response {
	request, err := parse(r)
	if err != nil {
		return transport.ErrorResponse(err)
	}
	session := d.Session(node)
	if session == nil {
		return transport.ErrorResponse(errors.New("the link has ended"))
	}
	var response roster.Response
	if !request.Withdraw {
		// A subscriber first, so that it is told when the cache has its announcement.
		a := d.subscribe(node, session)
		if response.Silent = a.silent; a.digest != request.Digest {
			response.Roster, response.Digest = &a.roster, a.digest
		}
	}
	if err := d.CutOff(); err != nil {
		return transport.ErrorResponse(apierrors.NewServiceUnavailable(err.Error()))
	}
	if err := d.store(ctx, node, request); err != nil {
		response.Error = excerpt.Message(err.Error())
	}
	body, _ := json.Marshal(response) // none of its types can fail
	return transport.Response{Code: http.StatusOK, Body: body}
}

func parse(r transport.Request) (request roster.Request, err error) {
	switch {
	case r.Token != "" || r.Method != http.MethodPost:
		return request, apierrors.NewForbidden(schema.GroupResource{}, "", errors.New(roster.Path+" is for the agent itself"))
	case len(r.Body) > roster.MaxAnnouncement:
		return request, apierrors.NewRequestEntityTooLargeError(fmt.Sprintf("the limit is %d bytes", roster.MaxAnnouncement))
	}
	if err := json.Unmarshal(r.Body, &request); err != nil {
		return request, apierrors.NewBadRequest(excerpt.Message(err.Error()))
	}
	return request, nil
}

// store carries out a request's announcement or withdrawal, if it has one.
func (d *Directory) store(ctx context.Context, node string, request roster.Request) error {
	switch {
	case request.Withdraw:
		return d.withdraw(ctx, node)
	case request.Announcement == nil:
		return nil
	}
	if _, err := request.Announcement.Verify(node, d.Roots()); err != nil {
		return fmt.Errorf("the announcement is not valid: %w", err)
	}
	value, _ := json.Marshal(request.Announcement) // it was decoded from JSON
	if err := d.Annotate(ctx, node, new(string(value))); err != nil {
		return fmt.Errorf("annotating the Node: %w", err)
	}
	return nil
}

func (d *Directory) withdraw(ctx context.Context, node string) error {
	if err := d.Annotate(ctx, node, nil); !apierrors.IsNotFound(err) {
		return err
	}
	return nil
}

// Connected withdraws a member whose agent does not ask for its roster, as one of
// an earlier release does not. Its peers would take it for dead in the next outage.
func (d *Directory) Connected(node string) {
	session := d.Session(node)
	if session == nil || d.standingOf(d.node(node)).announcement == "" {
		return
	}
	go func() {
		for ctx, pause := session.Context(), askWithin; ; pause *= 2 {
			if !sleep.For(ctx, pause) {
				return
			}
			if d.subscribed(node) || d.standingOf(d.node(node)).announcement == "" {
				return
			}
			err := d.withdraw(ctx, node)
			if err == nil {
				return
			}
			d.Log.Warn("cannot take a node out of its site; retrying", "node", node, "error", err)
		}
	}()
}

func (d *Directory) subscribed(node string) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.subscribers[node] != nil
}
