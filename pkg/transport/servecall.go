package transport

import (
	"context"
	"fmt"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

const (
	// maxQueuedForCalls is how many bytes may wait for a caller before its requests are refused.
	maxQueuedForCalls = 8 << 20
	// A response from largeResponse on is dropped if it takes its caller's queue beyond
	// maxMessageDown, or its share's beyond maxQueuedLarge. The calls of an agent that
	// keeps to maxCalls thus never reach maxQueued, which would end the link for all.
	largeResponse  = 64 << 10
	maxQueuedLarge = 48 << 20
)

// servedCall is a request that the proxy has to answer.
type servedCall struct {
	id     uint64
	slot   int
	caller caller
	reads  bool
	object []byte // see namedCopy
}

func (s *Session) handleRequest(body *scanner) error {
	s.link.counters.RequestBytes.Add(int64(body.wireSize))
	id, slot, encoded := body.uint(), body.int(slotCount), body.bytes()
	if err := body.err("request"); err != nil {
		return err
	}
	s.mu.Lock()
	payload, err := deltaDecode(&s.slots[slot].request, slot != 0, encoded, maxMessageUp)
	duplicate := s.calls[id] != nil
	s.mu.Unlock()
	if err != nil {
		return err
	}
	if duplicate {
		return malformed("call %d is already under way", id)
	}
	request, err := decodeRequest(payload)
	if err != nil {
		return err
	}

	call := servedCall{id, slot, callerOf(request.Token), request.Method == http.MethodGet, nil}
	if err := s.admit(call.caller, request); err != nil {
		s.respond(call, ErrorResponse(err))
		return nil
	}

	call.object = s.namedCopy(call.caller, body)
	ctx, cancel := context.WithCancel(s.ctx)
	s.mu.Lock()
	if s.calls == nil {
		s.calls = map[uint64]context.CancelFunc{}
	}
	s.calls[id] = cancel
	if call.caller != nodeCaller {
		s.tokenCalls++
	}
	s.mu.Unlock()
	s.server.goroutines.Go(func() {
		defer cancel()
		s.respond(call, s.server.opts.Handler.Forward(ctx, s.node, request))
	})
	return nil
}

func (s *Session) admit(who caller, request Request) error {
	s.mu.Lock()
	full := len(s.calls) >= maxCalls || who != nodeCaller && s.tokenCalls >= shared(maxCalls)
	s.mu.Unlock()
	switch queued, _ := s.link.queuedForCalls(who); {
	case len(request.Body) > MaxRequestBody:
		return errBodyTooLarge()
	case full || queued > maxQueuedForCalls:
		return s.overLimit("requests", "has too many requests under way")
	default:
		return s.takeRequest(who)
	}
}

func (s *Session) takeRequest(who caller) error {
	if !allow(s.state.requests, who) {
		return s.overLimit("requests", "sends more than %d requests a second", s.server.opts.Limits.RequestsPerSecond)
	}
	return nil
}

func errBodyTooLarge() error {
	return apierrors.NewRequestEntityTooLargeError(fmt.Sprintf("limit is %d", MaxRequestBody))
}

// respond answers every call, also a cancelled one: that frees the agent's slot.
func (s *Session) respond(call servedCall, response Response) {
	if len(response.Body) > MaxResponseBody {
		response = ErrorResponse(apierrors.NewInternalError(
			fmt.Errorf("the response is larger than the %d bytes that the link carries; ask for it in pages", MaxResponseBody)))
	}
	if size := len(response.Body); size >= largeResponse {
		s.largeResponse.Lock()
		defer s.largeResponse.Unlock()
		if own, all := s.link.queuedForCalls(call.caller); own+size > maxMessageDown || all+size > maxQueuedLarge {
			response = ErrorResponse(s.noRoom(call))
		}
	}
	payload := response.encode()
	s.mu.Lock()
	if s.calls[call.id] != nil && call.caller != nodeCaller {
		s.tokenCalls--
	}
	delete(s.calls, call.id)
	base := &s.slots[call.slot].response
	*base = joinBase(*base, call.object)
	encoded := deltaEncode(base, call.slot != 0, payload)
	if len(call.object) > 0 && call.slot != 0 {
		*base = endsOf(payload)
	}
	s.mu.Unlock()
	var baseLength fields
	if len(call.object) > 0 {
		baseLength = baseLength.int(len(call.object))
	}
	records := appendRecord(nil, recResponse, fields{}.uint(call.id).int(len(encoded)), encoded, baseLength)
	if call.caller == nodeCaller {
		s.link.counters.ResponseBytes.Add(int64(s.reply(records)))
	} else {
		s.link.counters.ResponseBytes.Add(int64(s.link.sendFor(laneKey{call.caller, forCalls}, records)))
	}
}

// noRoom stands in for a dropped response. Clients repeat a request after a 429, so a write gets none.
func (s *Session) noRoom(call servedCall) error {
	err := s.overLimit("requests", "has too many large responses on their way")
	if call.reads {
		return err
	}
	return apierrors.NewTimeoutError("the request may have been carried out, but its response was dropped: "+err.Error(), 0)
}

func (s *Session) cancelCall(call uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if cancel := s.calls[call]; cancel != nil {
		cancel()
	}
}
