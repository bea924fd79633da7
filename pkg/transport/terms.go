package transport

import "net/http"

// terms are what the two ends agree on in the handshake.
type terms struct{}

// offerHeader returns the agent's part of the handshake's headers.
func offerHeader() http.Header { return http.Header{} }

// termsOf reads the proxy's part.
func termsOf(http.Header) terms { return terms{} }
