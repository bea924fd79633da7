package access

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"

	"github.com/tidwall/gjson"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/transport"

	"edgeproxy.io/edgeproxy/internal/certs"
	"edgeproxy.io/edgeproxy/internal/proxy/cluster"
)

// maxInspected bounds what is read of a 403 or a review. Admission can quote a whole object.
const maxInspected = 8 << 20

// Transports reach the API server: Own with the proxy's credentials, and anonymous with none.
type Transports struct {
	Own, anonymous http.RoundTripper
	selfReviewURL  string
	// constrained says that the proxy has the rights of constrained impersonation. The API
	// server then adds the nodes' group itself, and refuses a request that names it.
	constrained *atomic.Bool
}

// NewTransports returns the transports to a cluster.
func NewTransports(config *rest.Config) (Transports, error) {
	server, _, urlErr := rest.DefaultServerUrlFor(config)
	own, ownErr := rest.TransportFor(config)
	anonymous, anonymousErr := rest.TransportFor(rest.AnonymousClientConfig(config))
	if err := cmp.Or(urlErr, ownErr, anonymousErr); err != nil {
		return Transports{}, err
	}
	selfReviews := server.JoinPath("/apis/authentication.k8s.io/v1/selfsubjectreviews")
	return Transports{own, anonymous, selfReviews.String(), new(atomic.Bool)}, nil
}

// As returns a transport that presents the caller's token, or else impersonates its
// node. A request with a body needs GetBody.
func (t Transports) As(caller Caller) http.RoundTripper {
	if caller.Token != "" {
		return transport.NewBearerAuthRoundTripper(caller.Token, t.anonymous)
	}
	return impersonator{t, certs.NodeUserPrefix + caller.Node}
}

// impersonator makes requests as a node, in the form that the proxy's rights allow.
// A 403 from it is the node's. One that is meant for the proxy becomes a 503, since
// a node erases what it is denied.
type impersonator struct {
	Transports
	user string
}

func (i impersonator) RoundTrip(request *http.Request) (*http.Response, error) {
	constrained := i.constrained.Load()
	response, refusal, err := i.send(request, constrained)
	if err != nil {
		return nil, err
	}
	// Under the older rights, a request without the group is denied as if the node had none.
	formInDoubt := refusal != "" || constrained && response.StatusCode == http.StatusForbidden
	if !formInDoubt {
		return response, nil
	}
	addsGroup, err := i.serverAddsGroup(request)
	if err != nil {
		return nil, err
	}
	if addsGroup != constrained {
		i.constrained.Store(addsGroup)
		// A 403 means that nothing was done, so a write may be sent again too.
		if request, err = rewound(request); err == nil {
			response, refusal, err = i.send(request, addsGroup)
		}
	}
	if refusal != "" {
		return nil, apierrors.NewServiceUnavailable("edgeproxy itself may not act as this node: " + refusal)
	}
	return response, err
}

// send also returns the API server's words if it refuses the impersonation, as it
// does while the authoriser of that fails. The response to a 403 needs no closing.
func (i impersonator) send(request *http.Request, constrained bool) (_ *http.Response, refusal string, _ error) {
	node := transport.ImpersonationConfig{UserName: i.user}
	if !constrained {
		node.Groups = []string{certs.NodeGroup}
	}
	response, err := transport.NewImpersonatingRoundTripper(node, i.Own).RoundTrip(request)
	if err != nil || response.StatusCode != http.StatusForbidden {
		return response, "", err
	}
	body, err := io.ReadAll(io.LimitReader(response.Body, maxInspected))
	_ = response.Body.Close()
	if err != nil {
		return nil, "", err
	}
	response.Body = io.NopCloser(bytes.NewReader(body))
	// Discovery can be asked for in protobuf, which has the same words.
	if bytes.Contains(body, []byte(`" cannot impersonate`)) {
		refusal = cmp.Or(gjson.GetBytes(body, "message").String(), "it may not impersonate nodes")
	}
	return response, refusal, nil
}

// serverAddsGroup asks the API server who the node is when no group is named.
func (i impersonator) serverAddsGroup(cause *http.Request) (bool, error) {
	const review = `{"apiVersion":"authentication.k8s.io/v1","kind":"SelfSubjectReview"}`
	request, err := http.NewRequestWithContext(cause.Context(), http.MethodPost, i.selfReviewURL, strings.NewReader(review))
	if err != nil {
		return false, err
	}
	request.Header.Set("Content-Type", runtime.ContentTypeJSON)
	response, _, err := i.send(request, true)
	if err != nil {
		return false, err
	}
	defer func() { _ = response.Body.Close() }()
	switch response.StatusCode {
	case http.StatusCreated:
		body, err := io.ReadAll(io.LimitReader(response.Body, maxInspected))
		return gjson.GetBytes(body, `status.userInfo.groups.#(=="`+certs.NodeGroup+`")`).Exists(), err
	case http.StatusForbidden:
		return false, nil
	case http.StatusTooManyRequests:
		return false, cluster.Throttled(response.Header)
	default:
		return false, apierrors.NewServiceUnavailable(fmt.Sprintf("the proxy cannot learn how it may act as this node: it got the code %d", response.StatusCode))
	}
}

func rewound(request *http.Request) (_ *http.Request, err error) {
	request = request.Clone(request.Context())
	if request.GetBody != nil {
		request.Body, err = request.GetBody()
	}
	return request, err
}
