// Package enrolment is the exchange by which a node gets and renews its client
// certificate: through the proxy, by Kubernetes' own CertificateSigningRequest flow.
//
// There is one exchange. The agent posts a PEM certificate request to Path,
// with a bootstrap token as its bearer token or with its current certificate.
// The proxy finds or creates the CertificateSigningRequest for that key, as the
// caller, and answers with its state. To poll, the agent posts the same request
// again, to any replica. A refusal is an HTTP error with a line of plain text.
package enrolment

import (
	"strings"
	"time"
)

// Path is where the proxy's node port serves enrolment.
const Path = "/enrol/"

// The limits of one exchange.
const (
	MaxRequestBytes = 16 << 10
	MaxAnswerBytes  = 1 << 20
	RequestTimeout  = 20 * time.Second
)

// State is how far a CertificateSigningRequest has got.
type State string

// The states.
const (
	Pending  State = "Pending"
	Approved State = "Approved" // and not yet signed
	Issued   State = "Issued"
	Denied   State = "Denied"
	Failed   State = "Failed"
)

// Answer is the JSON body of a 200.
type Answer struct {
	Name        string `json:"name"` // of the CertificateSigningRequest
	State       State  `json:"state"`
	Message     string `json:"message,omitempty"`
	Certificate string `json:"certificate,omitempty"` // PEM
}

// IsToken reports whether s can be a bearer token.
func IsToken(s string) bool {
	return s != "" && !strings.ContainsFunc(s, func(r rune) bool { return r <= ' ' || r > '~' })
}
