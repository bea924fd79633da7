// Package roster is how the agents of a site learn of each other from the proxy;
// docs/protocol.md describes the exchange.
package roster

import (
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"net/netip"
	"slices"
)

const (
	// Path takes a Request by POST over the link. The proxy answers it itself.
	Path = "/edgeproxy/v1/site"
	// MaxMembers is the size of the largest site.
	MaxMembers = 100
)

// Member is a node that takes part in its site's exchange.
type Member struct {
	Node    string            `json:"node"`
	Address netip.AddrPort    `json:"address"`
	Key     ed25519.PublicKey `json:"key"`
}

// Equal reports whether two members are the same in every field.
func (m Member) Equal(other Member) bool {
	return m.Node == other.Node && m.Address == other.Address && m.Key.Equal(other.Key)
}

// Roster is one node's site.
type Roster struct {
	// Group names the site for a person. It is empty if the node has no site.
	Group string `json:"group,omitempty"`
	// Members are sorted by name, and include the node once it has announced itself.
	Members []Member `json:"members,omitempty"`
	// Excluded says why the node cannot take part. There are no Members then.
	Excluded string `json:"excluded,omitempty"`
}

// Has reports whether the roster has exactly this member.
func (r Roster) Has(m Member) bool { return slices.ContainsFunc(r.Members, m.Equal) }

// Digest identifies the roster, on any replica.
func (r Roster) Digest() string {
	encoded, _ := json.Marshal(r) // none of its types can fail
	sum := sha256.Sum256(encoded)
	return base64.RawStdEncoding.EncodeToString(sum[:12])
}

// Request asks for the node's roster, and for a notice whenever the Response would change.
type Request struct {
	// Digest is that of the last roster that the agent received.
	Digest string `json:"digest,omitempty"`
	// Announcement, if set, is to be stored on the Node.
	Announcement *Announcement `json:"announcement,omitempty"`
	// Withdraw takes the node out of its site.
	Withdraw bool `json:"withdraw,omitempty"`
}

// Response answers a Request.
type Response struct {
	// Roster is left out if the agent has it. Digest comes with it.
	Roster *Roster `json:"roster,omitempty"`
	Digest string  `json:"digest,omitempty"`
	// Silent names the members from which the cluster has ceased to hear.
	Silent []string `json:"silent,omitempty"`
	// Error says why the Request's announcement or withdrawal was not stored.
	Error string `json:"error,omitempty"`
}
