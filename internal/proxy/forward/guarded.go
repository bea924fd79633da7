package forward

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"

	"github.com/tidwall/gjson"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"edgeproxy.io/edgeproxy/internal/proxy/access"
	"edgeproxy.io/edgeproxy/internal/proxy/cluster"
	"edgeproxy.io/edgeproxy/internal/proxy/forward/guard"
	"edgeproxy.io/edgeproxy/internal/proxy/metrics"
	"edgeproxy.io/edgeproxy/internal/wire/canon"
	"edgeproxy.io/edgeproxy/internal/wire/viewhash"
	"edgeproxy.io/edgeproxy/pkg/filter/cow"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

const (
	// guardAttempts bounds how often a write is checked against an object that keeps changing.
	guardAttempts = 5
	// Checking a PUT takes the stored object. Small ones are cached from the
	// last response, or every lease renewal would cost the API server a read.
	recentObjects = 20_000
	recentSize    = 2 << 10
)

func (x *exchange) guardRequest() guard.Request {
	return guard.Request{
		Info: x.info, Header: x.request.Header, Body: x.request.Body, ByNode: x.caller.Token == "", Chain: x.chain, EdgeLabel: x.edgeLabel,
		DecidesGroup: x.DecidesGroup,
	}
}

func (x *exchange) sendGuarded(ctx context.Context) (response transport.Response, err error) {
	write, err := guard.Parse(x.guardRequest())
	if err != nil {
		return response, err
	}
	for range guardAttempts {
		state, err := x.state(ctx, write)
		if err == nil {
			response, err = x.decideAndSend(ctx, write, state)
		}
		if !errors.Is(err, guard.ErrChanged) {
			return response, err
		}
	}
	return response, apierrors.NewConflict(x.info.GR(), x.info.Name, guard.ErrChanged)
}

func (x *exchange) state(ctx context.Context, write guard.Write) (s guard.State, err error) {
	if !write.Registers() {
		s.Stored, err = x.stored(ctx, guard.ResourceVersion(write.Object))
	}
	if s.Stored == nil || err != nil {
		return s, err
	}
	// A PUT may come from a list's copy. A patch that differs from a watch-only
	// change is what that change is meant to cause.
	direct := write.Object == nil
	s.Outcome = x.filter(s.Stored, direct)
	if x.request.Header.Get(viewhash.Header) != "" {
		s.Copies = append(s.Copies, s.Outcome.Object, x.filter(s.Stored, !direct).Object)
	}
	s.Outcome = x.asSeenByWriter(s.Outcome, write.Object)
	return s, nil
}

func (x *exchange) decideAndSend(ctx context.Context, write guard.Write, state guard.State) (none transport.Response, err error) {
	verdict, err := write.Decide(state)
	request := x.request
	switch {
	case err != nil:
		return none, err
	case verdict.Refusal != nil:
		return none, x.refuse(ctx, verdict.Refusal)
	case verdict.NeedsDryRun:
		response, err := x.sendWith(ctx, url.Values{"dryRun": {"All"}})
		if err != nil || response.Code >= http.StatusMultipleChoices {
			return response, err
		}
		result, err := canon.Unmarshal(response.Body)
		if err != nil {
			return none, apierrors.NewInternalError(err)
		}
		state.DryRun = cow.Object(result)
		return x.decideAndSend(ctx, write, state)
	case verdict.Body != nil:
		request.Header, request.Body = request.Header.Clone(), verdict.Body
		request.Header.Set("Content-Type", verdict.MediaType)
	}
	response, err := x.send(ctx, request)
	if err == nil && verdict.Pinned && response.Code == http.StatusConflict {
		return response, guard.ErrChanged
	}
	if err == nil {
		warn(response, verdict.Warning)
	}
	return response, err
}

// refuse returns a refusal that was reached with the proxy's knowledge of the
// object, but only to a caller who has the right to make the request.
func (x *exchange) refuse(ctx context.Context, refusal error) error {
	if apierrors.IsForbidden(refusal) {
		x.metrics.Refused(metrics.GuardedWrite)
	}
	return cmp.Or(x.access.Check(ctx, x.caller, x.action()), refusal)
}

func (x *exchange) action() access.Action {
	action := access.Action{Verb: x.info.Verb, Resource: x.info.GVR(), Subresource: x.info.Subresource, Namespace: x.info.Namespace, Name: x.info.Name}
	if x.info.Verb == "deletecollection" {
		action.LabelSelector, action.FieldSelector = x.info.Query.Get("labelSelector"), x.info.Query.Get("fieldSelector")
	}
	return action
}

// readForCheck reads as the caller, or else as the proxy: a caller may have the right to write and not to read.
func (x *exchange) readForCheck(ctx context.Context, uri string) (transport.Response, error) {
	response, err := x.send(ctx, transport.Request{Method: http.MethodGet, URI: uri, Header: http.Header{"Accept": {runtime.ContentTypeJSON}}})
	if err == nil && response.Code == http.StatusForbidden {
		return x.read(ctx, uri)
	}
	return response, err
}

// written is the response to an update, and how many purges came before it.
type written struct {
	object []byte
	purges uint64
}

// Purge forgets the objects that have not been written since the last call.
func (f *Forwarder) Purge() {
	earlier := f.purges.Add(1) - 1
	for {
		path, oldest, ok := f.recent.GetOldest()
		if !ok || oldest.purges >= earlier {
			return
		}
		f.recent.Remove(path)
	}
}

func (x *exchange) cacheWritten(object []byte) {
	if x.info.Verb == "update" && len(object) <= recentSize && !x.info.Query.Has("dryRun") {
		x.recent.Add(x.info.ObjectPath(), written{object, x.purges.Load()})
	}
}

// stored returns the object as the cluster has it, or nil if there is none. A
// cached copy will do if it has the version that the write depends on.
func (x *exchange) stored(ctx context.Context, version string) (*unstructured.Unstructured, error) {
	path := x.info.ObjectPath()
	recent, ok := x.recent.Peek(path)
	data := recent.object
	if !ok || version == "" || gjson.GetBytes(data, "metadata.resourceVersion").String() != version {
		response, err := x.readForCheck(ctx, path)
		switch {
		case err != nil:
			return nil, err
		case response.Code == http.StatusNotFound:
			return nil, nil
		case response.Code == http.StatusBadRequest: // as for an empty namespace
			return nil, x.refuse(ctx, apierrors.NewBadRequest(gjson.GetBytes(response.Body, "message").String()))
		case response.Code == http.StatusTooManyRequests:
			return nil, cluster.Throttled(response.Header)
		case response.Code != http.StatusOK:
			return nil, x.refuse(ctx, apierrors.NewServiceUnavailable(
				fmt.Sprintf("the proxy must read %s %s to check this request, and got the code %d", x.info.GR(), x.info.Name, response.Code)))
		}
		data = response.Body
	}
	content, err := canon.Unmarshal(data)
	return cow.Object(content), err
}
