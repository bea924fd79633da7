// Package nodereport is what an agent tells the proxy about itself, so that alerts
// need no scrape of the agent. It travels as JSON in a Report record.
package nodereport

import (
	"encoding/json"
	"strings"
)

// maxVersion is more than a build's version takes.
const maxVersion = 64

// Report is sent on each connect, and when it changes.
type Report struct {
	Version string `json:"v"`
	// CertificateExpires is in seconds since 1970. It is 0 if the node has no valid certificate.
	CertificateExpires int64 `json:"c"`
	StoreFailing       bool  `json:"s,omitempty"`
}

// Encode returns the record's bytes.
func (r Report) Encode() []byte {
	encoded, _ := json.Marshal(r) // strings and numbers always encode
	return encoded
}

// Decode reads a node's word. Its version becomes one short word that is safe to print.
func Decode(encoded []byte) (r Report, err error) {
	err = json.Unmarshal(encoded, &r)
	r.Version = strings.Map(func(c rune) rune {
		if c <= ' ' || c > '~' {
			return '_'
		}
		return c
	}, r.Version[:min(len(r.Version), maxVersion)])
	// JSON has no way to write a later year than 9999.
	const lastSecond = 253402300799
	r.CertificateExpires = min(max(r.CertificateExpires, 0), lastSecond)
	return r, err
}
