package fault

import (
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"edgeproxy.io/edgeproxy/test/fault/check"
	"edgeproxy.io/edgeproxy/test/rig"
)

// authoriser is the API server's authorisation webhook. It alone lets nodes read
// and update the namespace's ConfigMaps.
type authoriser struct {
	// flags make an API server ask it, after its own authorisers.
	flags []string

	mu sync.Mutex
	// failed counts, by user, the reviews of that right which it has failed. It is nil while it works.
	failed map[string]int
}

func newAuthoriser(t *testing.T) *authoriser {
	t.Helper()
	a := &authoriser{}
	server := httptest.NewServer(a)
	t.Cleanup(server.Close)
	file := filepath.Join(t.TempDir(), "webhook")
	rig.Check(t, clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{"webhook": {Server: server.URL}},
		Contexts:       map[string]*clientcmdapi.Context{"webhook": {Cluster: "webhook"}},
		CurrentContext: "webhook",
	}, file))
	a.flags = []string{
		"--authorization-mode=Webhook", "--authorization-webhook-version=v1", "--authorization-webhook-config-file=" + file,
		// The default of 5 minutes would hide a failure.
		"--authorization-webhook-cache-authorized-ttl=500ms", "--authorization-webhook-cache-unauthorized-ttl=500ms",
	}
	return a
}

func (a *authoriser) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var review authorizationv1.SubjectAccessReview
	if err := json.NewDecoder(r.Body).Decode(&review); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	action := review.Spec.ResourceAttributes
	onConfigMaps := action != nil && action.Namespace == namespace && action.Resource == string(check.ConfigMaps)
	review.Status.Allowed = onConfigMaps && slices.Contains(review.Spec.Groups, "system:nodes") &&
		slices.Contains([]string{"get", "list", "watch", "update"}, action.Verb)

	a.mu.Lock()
	failing := a.failed != nil
	// This is the view that is demanded during the failure.
	if failing && review.Status.Allowed && action.Verb != "update" && action.Name == "" && action.LabelSelector == nil {
		a.failed[review.Spec.User]++
	}
	a.mu.Unlock()
	if failing {
		http.Error(w, "the webhook is down", http.StatusServiceUnavailable)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(review) // the API server may have been killed
}

func (a *authoriser) fail() (mend func()) {
	set := func(failed map[string]int) {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.failed = failed
	}
	set(map[string]int{})
	return func() { set(nil) }
}

func (a *authoriser) hasFailed(node string) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.failed["system:node:"+node] > 0
}

// failAuthoriser counts its time from when a review of the node's view has failed.
// Order objects if any view is then denied, or loses an object.
func (in *injection) failAuthoriser(ctx context.Context) (string, error) {
	defer in.take(&in.authoriserTurn)()
	defer in.authoriser.fail()()
	for !in.authoriser.hasFailed(in.edge.Node) {
		if !pause(ctx, 100*time.Millisecond) || in.now() > in.from+requestTimeout {
			return "", errMissed
		}
	}
	pause(ctx, in.hold)
	var owed []check.Request
	for _, e := range in.edges {
		owed = append(owed, e.request(check.StoredList))
	}
	in.demand(ctx, owed...)
	return "", nil
}
