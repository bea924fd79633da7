package transport

import (
	"net/http"
	"net/url"
	"strconv"
)

// termsHeader is in both halves of the websocket handshake. Its value has the form
// of a URL's query. An earlier release neither sends nor reads it.
const termsHeader = "Edgeproxy-Link"

const (
	termChannels      = "channels"
	termLending       = "lending"
	termPipes         = "pipes"
	termRequests      = "requests"
	termSubscriptions = "subscriptions"
)

// terms are what one end has learnt of the other in the handshake.
type terms struct {
	// interleaves says that the peer reads bulk frames on more than one channel.
	interleaves bool
	// pipes says that the peer takes pipes.
	pipes bool
	// lends says that the agent takes the records of sibling.go.
	lends bool
	// limits are the proxy's. Those that it does not name are zero.
	limits Limits
}

// offerHeader returns the agent's half.
func offerHeader(pipes bool) http.Header {
	return http.Header{termsHeader: {abilities(pipes) + "&" + termLending}}
}

func abilities(pipes bool) string {
	if pipes {
		return termChannels + "&" + termPipes
	}
	return termChannels
}

// answerHeader returns the proxy's half, or nil for an agent that made no offer.
func answerHeader(offer terms, limits Limits) http.Header {
	if !offer.interleaves {
		return nil
	}
	named := url.Values{termRequests: {strconv.Itoa(limits.RequestsPerSecond)}, termSubscriptions: {strconv.Itoa(limits.Subscriptions)}}
	return http.Header{termsHeader: {abilities(offer.pipes) + "&" + named.Encode()}}
}

// termsOf reads either half, and skips what it does not understand.
func termsOf(header http.Header) terms {
	values, _ := url.ParseQuery(header.Get(termsHeader))
	number := func(name string) int {
		n, _ := strconv.Atoi(values.Get(name))
		return max(n, 0)
	}
	return terms{
		interleaves: values.Has(termChannels), pipes: values.Has(termPipes), lends: values.Has(termLending),
		limits: Limits{RequestsPerSecond: number(termRequests), Subscriptions: number(termSubscriptions)},
	}
}
