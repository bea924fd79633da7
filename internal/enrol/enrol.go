// Package enrol gets a node its client certificate, and renews it, through the
// proxy and by Kubernetes' own CertificateSigningRequest flow.
//
// There is one exchange. The agent posts a PEM certificate request to Path,
// with a bootstrap token as its bearer token or with its current certificate.
// The proxy finds or creates the CertificateSigningRequest for that key, as the
// caller, and answers with its state. To poll, the agent posts the same request
// again, to any replica. A refusal is an HTTP error with a line of plain text.
package enrol

import "time"

// Path is where the proxy's node port serves enrolment.
const Path = "/enrol/"

const (
	maxRequestBytes = 16 << 10
	maxAnswerBytes  = 1 << 20
	requestTimeout  = 20 * time.Second

	csrBlock = "CERTIFICATE REQUEST"
)

type state string

const (
	statePending  state = "Pending"
	stateApproved state = "Approved" // and not yet signed
	stateIssued   state = "Issued"
	stateDenied   state = "Denied"
	stateFailed   state = "Failed"
)

// answer is the JSON body of a 200.
type answer struct {
	Name        string `json:"name"` // of the CertificateSigningRequest
	State       state  `json:"state"`
	Message     string `json:"message,omitempty"`
	Certificate string `json:"certificate,omitempty"` // PEM
}
