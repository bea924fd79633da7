package transport

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"edgeproxy.io/edgeproxy/internal/kube/apirequest"
)

var (
	// ErrOffline means that the request was not sent.
	ErrOffline = errors.New("the link to the cluster is down")
	// ErrUnknownOutcome means that the link broke before the response came. The
	// request may have been carried out, and is never sent again.
	ErrUnknownOutcome = errors.New("the link to the cluster broke before the answer came; the request may or may not have been carried out")
)

type call struct {
	id       uint64
	caller   caller
	slot     int
	object   []byte // see ownCopy
	response chan Response
}

// slotUse is the agent's record of what a slot is for.
type slotUse struct {
	purpose  string // of its last request
	busy     bool
	lastCall uint64
}

// Do sends a request to the API server and waits for the response. One with a token
// may first wait for its turn.
func (c *Client) Do(ctx context.Context, request Request) (Response, error) {
	if len(request.Body) > MaxRequestBody {
		return ErrorResponse(errBodyTooLarge()), nil
	}
	c.mu.Lock()
	conn := c.conn
	c.mu.Unlock()
	if conn == nil {
		return Response{}, ErrOffline
	}
	if err := conn.gate.enter(ctx, callerOf(request.Token), conn.link.done); err != nil {
		return Response{}, err
	}
	if conn.link.err() != nil {
		return Response{}, ErrOffline
	}

	pending := conn.startCall(request)
	select {
	case response := <-pending.response:
		return response, nil
	case <-conn.link.done:
		return Response{}, fmt.Errorf("%w (%w)", ErrUnknownOutcome, conn.link.err())
	case <-ctx.Done():
		conn.link.sendFor(laneKey{pending.caller, forCalls}, record(recCancel, fields{}.uint(pending.id)))
		return Response{}, context.Cause(ctx)
	}
}

func (conn *connection) startCall(request Request) *call {
	payload := request.encode()
	pending := &call{caller: callerOf(request.Token), response: make(chan Response, 1)}
	info, _ := apirequest.Parse(request.Method, request.URI) // it is for the proxy to refuse the request
	conn.client.mu.Lock()
	conn.lastCall++
	pending.id = conn.lastCall
	conn.calls[pending.id] = pending
	if len(payload) <= slotSize {
		pending.slot = conn.claimSlot(pending.caller, purposeOf(request, info))
	}
	var name fields
	pending.object, name = conn.ownCopy(pending.caller, info)
	encoded := deltaEncode(&conn.slots[pending.slot].request, pending.slot != 0, payload)
	conn.client.mu.Unlock()
	conn.link.sendFor(laneKey{pending.caller, forCalls}, appendRecord(nil, recRequest, fields{}.uint(pending.id).int(pending.slot).int(len(encoded)), encoded, name))
	return pending
}

// purposeOf is the same for requests that are alike. Those of the node differ little from
// one object to the next, while each pod has its own few. info may be nil.
func purposeOf(request Request, info *apirequest.Info) string {
	if request.Token == "" && info != nil && info.IsResourceRequest {
		return request.Method + info.Resource + "/" + info.Subresource
	}
	path, _, _ := strings.Cut(request.URI, "?")
	return request.Method + path
}

// claimSlot prefers the slot that last served the same purpose, and else takes
// the one that has been idle longest. It returns 0 if all are busy. The lower half
// is the node's alone, so that no pod makes its lease renewals dearer.
func (conn *connection) claimSlot(who caller, purpose string) (slot int) {
	first := 1
	if who != nodeCaller {
		first += slotCount / 2
	}
	for i := first; i <= slotCount; i++ {
		use := conn.slotUses[i]
		if use.busy {
			continue
		}
		if use.purpose == purpose {
			slot = i
			break
		}
		if slot == 0 || use.lastCall < conn.slotUses[slot].lastCall {
			slot = i
		}
	}
	conn.slotUses[slot] = slotUse{purpose: purpose, busy: true, lastCall: conn.lastCall}
	return slot
}

func (conn *connection) handleResponse(body *scanner) error {
	id, encoded := body.uint(), body.bytes()
	baseLength, _ := body.optional()
	conn.client.mu.Lock()
	defer conn.client.mu.Unlock()
	pending := conn.calls[id]
	if body.failed || pending == nil || baseLength > uint64(len(pending.object)) {
		return malformed("a response is cut short, or answers no request")
	}
	base := &conn.slots[pending.slot].response
	*base = joinBase(*base, pending.object[:baseLength])
	payload, err := deltaDecode(base, pending.slot != 0, encoded, maxMessageDown)
	if err != nil {
		return err
	}
	if baseLength > 0 && pending.slot != 0 {
		*base = endsOf(payload)
	}
	response, err := decodeResponse(payload)
	if err != nil {
		return err
	}
	delete(conn.calls, id)
	conn.slotUses[pending.slot].busy = false
	conn.gate.leave(pending.caller)
	pending.response <- response
	return nil
}
