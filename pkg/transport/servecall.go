package transport

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// maxQueuedForCalls is how many bytes may wait for a node before its requests are refused.
const maxQueuedForCalls = 8 << 20

func (s *Session) handleRequest(body *scanner) error {
	call, slot, encoded := body.uint(), body.int(slotCount), body.bytes()
	if err := body.err("request"); err != nil {
		return err
	}
	s.mu.Lock()
	payload, err := deltaDecode(&s.slots[slot].request, slot != 0, encoded, maxMessageUp)
	running, duplicate := len(s.calls), s.calls[call] != nil
	s.mu.Unlock()
	if err != nil {
		return err
	}
	if duplicate {
		return malformed("call %d is already under way", call)
	}
	request, err := decodeRequest(payload)
	if err != nil {
		return err
	}

	switch {
	case len(request.Body) > MaxRequestBody:
		err = errBodyTooLarge()
	case running >= maxCalls || s.link.queuedBytes() > maxQueuedForCalls:
		err = s.overLimit("requests", "has too many requests under way")
	case !s.state.requests.Allow():
		err = s.overLimit("requests", "sends more than %d requests a second", s.server.opts.Limits.RequestsPerSecond)
	}
	if err != nil {
		s.respond(call, slot, ErrorResponse(err))
		return nil
	}

	ctx, cancel := context.WithCancel(s.ctx)
	s.mu.Lock()
	if s.calls == nil {
		s.calls = map[uint64]context.CancelFunc{}
	}
	s.calls[call] = cancel
	s.mu.Unlock()
	s.server.goroutines.Go(func() {
		defer cancel()
		s.respond(call, slot, s.server.opts.Handler.Forward(ctx, s.node, request))
	})
	return nil
}

func errBodyTooLarge() error {
	return apierrors.NewRequestEntityTooLargeError(fmt.Sprintf("limit is %d", MaxRequestBody))
}

// respond answers every call, also a cancelled one: that frees the agent's slot.
func (s *Session) respond(call uint64, slot int, response Response) {
	if len(response.Body) > MaxResponseBody {
		response = ErrorResponse(apierrors.NewInternalError(
			fmt.Errorf("the response is larger than the %d bytes that the link carries; ask for it in pages", MaxResponseBody)))
	}
	payload := response.encode()
	s.mu.Lock()
	delete(s.calls, call)
	encoded := deltaEncode(&s.slots[slot].response, slot != 0, payload)
	s.mu.Unlock()
	s.reply(appendRecord(nil, recResponse, fields{}.uint(call).int(len(encoded)), encoded))
}

func (s *Session) cancelCall(call uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if cancel := s.calls[call]; cancel != nil {
		cancel()
	}
}
