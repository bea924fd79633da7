package api

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"

	"edgeproxy.io/edgeproxy/internal/agent/store"
	"edgeproxy.io/edgeproxy/internal/wire/catchup"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

// catchUp waits until a collection is as new as a list, or the start of a watch, must be.
func (q *request) catchUp(ctx context.Context, c *store.Collection, opts *internalversion.ListOptions, version uint64) error {
	if opts.ResourceVersion == "0" {
		return nil
	}
	stale, err := c.CatchUp(ctx, q.proxyFor(opts), version)
	if stale && !q.Uplink.Silent() && q.wantsWarning() { // a silent link has its warning anyway
		q.w.Header().Add("Warning", staleWarning)
	}
	return err
}

// proxy is the store.Proxy of one request.
type proxy struct {
	*request
	uri string
}

func (q *request) proxyFor(opts *internalversion.ListOptions) store.Proxy {
	return proxy{q, listOfQuery(q.query(opts)).Path}
}

func (p proxy) Reach(ctx context.Context, version uint64) (uint64, error) {
	header := http.Header{}
	catchup.Set(header, catchup.Reach, version)
	response, err := p.ask(ctx, header, catchup.Reach)
	promised, _ := catchup.Get(response.Header, catchup.Reach)
	return promised, err
}

func (p proxy) Replay(ctx context.Context, after, until uint64) (events []catchup.Event, err error) {
	header := http.Header{}
	catchup.Set(header, catchup.After, after)
	catchup.Set(header, catchup.Until, until)
	response, err := p.ask(ctx, header, catchup.Until)
	if err == nil {
		err = json.Unmarshal(response.Body, &events)
	}
	return events, err
}

// ask fails unless the response has the header proof. It does not wait for a silent link,
// since the store can answer without one.
func (p proxy) ask(ctx context.Context, header http.Header, proof string) (response transport.Response, err error) {
	request := transport.Request{Method: http.MethodGet, URI: p.uri, Token: p.caller.Token, Header: header}
	err = p.seated(ctx, func(ctx context.Context) (err error) {
		response, err = p.Store.Tokens.Do(ctx, linkFunc(p.Uplink.DoUnlessSilent), request)
		return err
	})
	if _, proven := catchup.Get(response.Header, proof); err != nil || proven {
		return response, err
	}
	if refusal := new(apierrors.StatusError); response.Code != http.StatusOK && json.Unmarshal(response.Body, &refusal.ErrStatus) == nil {
		return response, refusal
	}
	return response, errors.New("the proxy is of an earlier release")
}
