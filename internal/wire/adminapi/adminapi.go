// Package adminapi is the API behind `edgeproxy nodes` and `edgeproxy explain`:
// its paths, its JSON, and how to call it.
package adminapi

import (
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"

	"edgeproxy.io/edgeproxy/pkg/filter"
)

// Prefix starts every path of the API. The paths are also what a caller's
// ClusterRole names, so they must not be under /api or /apis, which every
// authenticated user may get.
const Prefix = "/edgeproxy/"

// The paths.
const (
	NodesPath   = Prefix + "v1/nodes"
	ExplainPath = Prefix + "v1/explain"
	// On these a replica answers for itself alone, and only to another.
	PeerNodesPath   = Prefix + "peer/v1/nodes"
	PeerExplainPath = Prefix + "peer/v1/explain"
)

// NodeList is the fleet's nodes.
type NodeList struct {
	Items []Node `json:"items"`
	// Replicas names those that answered.
	Replicas   []string         `json:"replicas"`
	Unanswered []UnansweredPeer `json:"unanswered,omitempty"`
}

// UnansweredPeer is a replica that gave no usable answer.
type UnansweredPeer struct {
	// Peer is the entry in the config. Address is empty if it did not resolve.
	Peer    string `json:"peer"`
	Address string `json:"address,omitempty"`
	Error   string `json:"error"`
}

func (u UnansweredPeer) String() string {
	name := u.Peer
	if u.Address != "" && u.Address != u.Peer {
		name = fmt.Sprintf("%s (%s)", u.Address, u.Peer)
	}
	return fmt.Sprintf("replica %s did not answer: %s", name, u.Error)
}

// Node is one node's state at its present or last replica, with its counters
// summed over all replicas.
type Node struct {
	Name      string `json:"name"`
	Connected bool   `json:"connected"`
	// Since is when the node connected or, if it is not connected, was last seen.
	Since         time.Time `json:"since"`
	Replica       string    `json:"replica"`
	Group         string    `json:"group"`
	Subscriptions int       `json:"subscriptions"`
	// Version is the agent's. It is empty for one that is too old to report it.
	Version            string    `json:"version"`
	CertificateExpires time.Time `json:"certificateExpires,omitzero"`
	StoreFailing       bool      `json:"storeFailing"`
	Totals
	Backlog          int              `json:"backlog"`
	LagSeconds       float64          `json:"lagSeconds"`
	RoundTripSeconds float64          `json:"roundTripSeconds"`
	ResourceBytes    map[string]int64 `json:"resourceBytes"` // of subscriptions, without their framing
}

// Totals are the counters of a node or of many.
type Totals struct {
	SentBytes     int64 `json:"sentBytes"`
	ReceivedBytes int64 `json:"receivedBytes"`
	SavedBytes    int64 `json:"savedBytes"`
	SentObjects   int64 `json:"sentObjects"`
	Reconnects    int64 `json:"reconnects"`
	// The wire's bytes are SentBytes and ReceivedBytes with their packets' headers.
	WireSentBytes     int64 `json:"wireSentBytes"`
	WireReceivedBytes int64 `json:"wireReceivedBytes"`
	// The tunnel's bytes are part of SentBytes and ReceivedBytes.
	TunnelSentBytes     int64 `json:"tunnelSentBytes"`
	TunnelReceivedBytes int64 `json:"tunnelReceivedBytes"`
}

// Add adds other to t.
func (t *Totals) Add(other Totals) {
	t.SentBytes += other.SentBytes
	t.ReceivedBytes += other.ReceivedBytes
	t.SavedBytes += other.SavedBytes
	t.SentObjects += other.SentObjects
	t.Reconnects += other.Reconnects
	t.WireSentBytes += other.WireSentBytes
	t.WireReceivedBytes += other.WireReceivedBytes
	t.TunnelSentBytes += other.TunnelSentBytes
	t.TunnelReceivedBytes += other.TunnelReceivedBytes
}

// Question asks why a node sees an object as it does.
type Question struct {
	Node string
	// Resource is in any spelling that kubectl takes.
	Resource string
	// Namespace is ignored for a resource that has none. Empty means default.
	Namespace string
	Name      string
}

// Check reports a question that can have no answer.
func (q Question) Check() error {
	switch {
	case q.Node == "":
		return errors.New("no node; name one with --node NAME")
	case len(validation.IsDNS1123Subdomain(q.Node)) > 0:
		return fmt.Errorf("%q is not a node name (lower-case letters, digits, - and .)", q.Node)
	case len(validation.IsDNS1123Subdomain(strings.ToLower(q.Resource))) > 0:
		return fmt.Errorf("%q is not the name of a resource, such as pods, svc or deployments.apps", q.Resource)
	case q.Namespace != "" && len(validation.IsDNS1123Label(q.Namespace)) > 0:
		return fmt.Errorf("%q is not a namespace name (lower-case letters, digits and -)", q.Namespace)
	case q.Name == "" || q.Name == "." || q.Name == ".." || strings.ContainsAny(q.Name, "/%"):
		return fmt.Errorf("%q is not the name of an object; give its namespace with -n", q.Name)
	}
	return nil
}

// Values is the question as a query.
func (q Question) Values() url.Values {
	return url.Values{"node": {q.Node}, "resource": {q.Resource}, "namespace": {q.Namespace}, "name": {q.Name}}
}

// QuestionOf reads a query.
func QuestionOf(v url.Values) Question {
	return Question{Node: v.Get("node"), Resource: v.Get("resource"), Namespace: v.Get("namespace"), Name: v.Get("name")}
}

// Explanation answers a Question.
type Explanation struct {
	Node string `json:"node"`
	// Registered says whether the node has a Node object.
	Registered bool `json:"registered"`
	// Replica is the one that ran the filters.
	Replica string `json:"replica"`

	Resource        string `json:"resource"`
	Namespace       string `json:"namespace,omitempty"`
	Name            string `json:"name"`
	ResourceVersion string `json:"resourceVersion"`

	Filters []Step `json:"filters"`
	// Notes say why a filter does not do what the object seems to ask of it.
	Notes      []string         `json:"notes,omitempty"`
	Result     Result           `json:"result"`
	Delivery   Delivery         `json:"delivery"`
	Unanswered []UnansweredPeer `json:"unanswered,omitempty"`
}

// Step is what one filter did.
type Step struct {
	Name      string         `json:"name"`
	Verdict   filter.Verdict `json:"verdict"`
	WatchOnly bool           `json:"watchOnly,omitempty"`
	Reads     []string       `json:"reads,omitempty"`
	Warnings  []string       `json:"warnings,omitempty"`
	Error     string         `json:"error,omitempty"`
	Diff      string         `json:"diff,omitempty"`
	// Summary is Diff in a line, for a filter that only removes fields.
	Summary string `json:"summary,omitempty"`
}

// Result is what the whole chain made of an object.
type Result string

// The results.
const (
	ResultUnchanged Result = "unchanged"
	ResultChanged   Result = "changed"
	ResultHidden    Result = "hidden"
	ResultHeld      Result = "held"
)

// Delivery says whether the node has the result.
type Delivery struct {
	State   State  `json:"state"`
	Message string `json:"message"`
	// Subscriptions are those of the object's resource, namespace and name.
	Subscriptions []Subscription `json:"subscriptions,omitempty"`
}

// State sums up a Delivery.
type State string

// The states.
const (
	StateCurrent      State = "current"
	StateBehind       State = "behind"
	StateOffline      State = "offline"
	StateUnsubscribed State = "unsubscribed"
	StateUnselected   State = "unselected"
	StateHidden       State = "hidden"
	StateHeld         State = "held"
)

// Subscription is how one subscription stands to the object.
type Subscription struct {
	// Caller is "node", or "token" for a pod or another bearer of one.
	Caller        string `json:"caller"`
	Version       string `json:"version"`
	Namespace     string `json:"namespace,omitempty"`
	LabelSelector string `json:"labelSelector,omitempty"`
	FieldSelector string `json:"fieldSelector,omitempty"`
	// Selected says that the selectors match the filtered object.
	Selected bool `json:"selected"`
	// Sent says that the node was sent some copy, and Pending that more is due.
	Sent    bool `json:"sent"`
	Pending bool `json:"pending"`
}

// Scope describes the caller and the query.
func (s Subscription) Scope() string {
	text := "by " + s.Caller + ", " + s.Version
	for _, part := range [][2]string{{"namespace", s.Namespace}, {"labels", s.LabelSelector}, {"fields", s.FieldSelector}} {
		if part[1] != "" {
			text += fmt.Sprintf(", %s %q", part[0], part[1])
		}
	}
	return text
}
