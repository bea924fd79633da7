package api

import (
	"context"

	"edgeproxy.io/edgeproxy/internal/agent/events"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

// isNodeEvent reports whether the node creates or patches an Event. Those of pods
// are not queued: they would need the pod's token when they are sent.
func (q *request) isNodeEvent() bool {
	creates := q.info.Verb == "create" && q.info.Name == ""
	patches := q.info.Verb == "patch" && q.info.Name != ""
	ofEvent := q.info.Is("events") && q.info.APIVersion == "v1" && q.info.Namespace != "" && q.info.Subresource == ""
	return q.caller == q.Store.Node && ofEvent && (creates || patches) && !q.info.Query.Has("dryRun")
}

// queueEvents sends the node's write to an Event by way of the queue. One that is
// queued still gets its 503, since the cluster may yet refuse it.
func (q *request) queueEvents() {
	if !q.isNodeEvent() {
		return
	}
	q.Link = linkFunc(func(ctx context.Context, request transport.Request) (transport.Response, error) {
		return q.Events.Do(ctx, events.Write{Event: q.info.Key(), Request: request})
	})
}
