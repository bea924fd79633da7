package tokens

import (
	"context"
	"encoding/base64"
	"fmt"
	"net/http"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/tidwall/gjson"
	"k8s.io/apimachinery/pkg/util/sets"

	"edgeproxy.io/edgeproxy/internal/agent/disk"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

var forPod = Request{Namespace: "ns", ServiceAccount: "sa", PodUID: "p"}

func podToken(accountUID, signature string) string {
	claims := fmt.Sprintf(`{"sub":"system:serviceaccount:ns:sa","kubernetes.io":{"pod":{"name":"app","uid":"p"},"serviceaccount":{"uid":%q}}}`, accountUID)
	return "head." + base64.RawURLEncoding.EncodeToString([]byte(claims)) + "." + signature
}

func tokenResponse(token string) []byte { return fmt.Appendf(nil, `{"status":{"token":%q}}`, token) }

type nullDisk struct{}

func (nullDisk) Write(...disk.Op) {}

// cluster accepts only the tokens that it has issued itself.
type cluster struct {
	mu         sync.Mutex
	accountUID string
	issueCode  int
	refuseAll  bool
	requests   int // for tokens
	valid      sets.Set[string]
}

func (c *cluster) Do(_ context.Context, r transport.Request) (transport.Response, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if r.Token != "" {
		if c.valid.Has(r.Token) && !c.refuseAll {
			return transport.Response{Code: http.StatusOK}, nil
		}
		return transport.Response{Code: http.StatusUnauthorized}, nil
	}
	c.requests++
	bound := gjson.GetBytes(r.Body, "spec.boundObjectRef.[kind,name,uid]").Raw
	if r.URI != "/api/v1/namespaces/ns/serviceaccounts/sa/token" || bound != `["Pod","app","p"]` {
		return transport.Response{Code: http.StatusBadRequest}, nil
	}
	token := podToken(c.accountUID, strconv.Itoa(c.requests))
	c.valid.Insert(token)
	return transport.Response{Code: c.issueCode, Body: tokenResponse(token)}, nil
}

// afterOutage returns a cache that relayed a token, which has since expired.
func afterOutage() (*Cache, *cluster, string) {
	c, expired := New(nullDisk{}), podToken("1", "expired")
	c.SetIssued(forPod, tokenResponse(expired))
	c.Interrupted()
	return c, &cluster{accountUID: "1", issueCode: http.StatusCreated, valid: sets.New[string]()}, expired
}

func expectCode(t *testing.T, c *Cache, link Link, token string, want int) {
	t.Helper()
	if response, err := c.Do(t.Context(), link, transport.Request{Token: token}); err != nil || response.Code != want {
		t.Errorf("got %d, %v; want %d", response.Code, err, want)
	}
}

func TestAnExpiredTokenWorksOnlyInTheWindow(t *testing.T) {
	c, link, expired := afterOutage()
	var callers sync.WaitGroup
	for range 8 {
		callers.Go(func() { expectCode(t, c, link, expired, http.StatusOK) })
	}
	callers.Wait()

	// kubelet has a new token, but the pod has yet to read it.
	c.SetIssued(forPod, tokenResponse(podToken("1", "kubelet's")))
	c.SetIdentity(expired, ClaimsOf(expired).Owner)
	c.Sweep(RenewalWindow-time.Second, sets.New("p"))
	expectCode(t, c, link, expired, http.StatusOK)
	c.Sweep(time.Second, sets.New("p"))
	expectCode(t, c, link, expired, http.StatusUnauthorized)
	if link.requests != 1 {
		t.Errorf("%d tokens were requested", link.requests)
	}

	// Once the refusal is recorded, no interruption undoes it.
	c.ForgetIdentity(expired)
	c.Interrupted()
	expectCode(t, c, link, expired, http.StatusUnauthorized)
}

func TestOnlyATokenRelayedBeforeTheInterruptionIsRenewed(t *testing.T) {
	c, link, _ := afterOutage()
	foreign, forOthers, later := podToken("1", "foreign"), podToken("1", "audience"), podToken("1", "later")
	c.SetIssued(Request{Namespace: "ns", ServiceAccount: "sa", PodUID: "p", Audiences: []string{"vault"}}, tokenResponse(forOthers))
	for _, token := range []string{foreign, forOthers} {
		c.SetIdentity(token, ClaimsOf(token).Owner)
	}
	c.Interrupted()
	c.SetIssued(forPod, tokenResponse(later))
	for _, token := range []string{foreign, forOthers, later, "junk"} {
		expectCode(t, c, link, token, http.StatusUnauthorized)
	}
	if link.requests != 0 {
		t.Errorf("%d tokens were requested", link.requests)
	}
}

func TestARevokedTokenIsNotRevived(t *testing.T) {
	for name, revoke := range map[string]func(*cluster){
		"the pod has gone":          func(c *cluster) { c.issueCode = http.StatusNotFound },
		"the pod has a namesake":    func(c *cluster) { c.issueCode = http.StatusConflict },
		"the account is a new one":  func(c *cluster) { c.accountUID = "2" },
		"the substitute is refused": func(c *cluster) { c.refuseAll = true },
	} {
		t.Run(name, func(t *testing.T) {
			c, link, expired := afterOutage()
			revoke(link)
			for range 3 {
				expectCode(t, c, link, expired, http.StatusUnauthorized)
			}
			if link.requests != 1 {
				t.Errorf("%d tokens were requested", link.requests)
			}
		})
	}
}

// With a 401 the agent would forget the token, and refuse it in the next outage.
func TestARenewalWithoutAVerdictIsNoRefusal(t *testing.T) {
	c, link, expired := afterOutage()
	link.issueCode = http.StatusServiceUnavailable
	if response, err := c.Do(t.Context(), link, transport.Request{Token: expired}); err == nil {
		t.Errorf("got %d", response.Code)
	}
	link.issueCode = http.StatusCreated
	expectCode(t, c, link, expired, http.StatusOK)

	// The substitute expires in a second outage.
	link.valid.Clear()
	c.Interrupted()
	expectCode(t, c, link, expired, http.StatusOK)
}
