package access

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"sync"

	"github.com/tidwall/gjson"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// stance is what the webhooks say about a user, or about a token, whose user has the same name.
type stance int

const (
	noOpinion stance = iota
	accepts
	down
)

// webhookServer is the cluster's last authoriser and its last authenticator.
type webhookServer struct {
	*httptest.Server

	mu      sync.Mutex
	stances map[string]stance
	asked   map[string]int // since the stance was set
}

func newWebhookServer() *webhookServer {
	w := &webhookServer{stances: map[string]stance{}, asked: map[string]int{}}
	mux := http.NewServeMux()
	mux.HandleFunc("/authorise", w.handler("authorization.k8s.io/v1", "SubjectAccessReview", "spec.user"))
	mux.HandleFunc("/authenticate", w.handler("authentication.k8s.io/v1", "TokenReview", "spec.token"))
	w.Server = httptest.NewServer(mux)
	return w
}

func (w *webhookServer) handler(apiVersion, kind, subjectField string) http.HandlerFunc {
	return func(response http.ResponseWriter, request *http.Request) {
		body, _ := io.ReadAll(request.Body)
		subject := gjson.GetBytes(body, subjectField).String()
		w.mu.Lock()
		stance := w.stances[subject]
		w.asked[subject]++
		w.mu.Unlock()
		if stance == down {
			panic(http.ErrAbortHandler)
		}
		status := map[string]any{"allowed": stance == accepts, "authenticated": stance == accepts, "user": map[string]string{"username": subject}}
		response.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(response).Encode(map[string]any{"apiVersion": apiVersion, "kind": kind, "status": status})
	}
}

// flags writes the API server's config for the webhooks into dir.
func (w *webhookServer) flags(dir string) ([]string, error) {
	for _, name := range []string{"authorise", "authenticate"} {
		err := clientcmd.WriteToFile(clientcmdapi.Config{
			Clusters:       map[string]*clientcmdapi.Cluster{name: {Server: w.URL + "/" + name}},
			Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name}},
			CurrentContext: name,
		}, filepath.Join(dir, name))
		if err != nil {
			return nil, err
		}
	}
	return []string{
		"--authorization-mode=Webhook", // after the rig's own
		"--authorization-webhook-config-file=" + filepath.Join(dir, "authorise"),
		"--authorization-webhook-version=v1",
		"--authorization-webhook-cache-authorized-ttl=1ms",
		"--authorization-webhook-cache-unauthorized-ttl=1ms",
		"--authentication-token-webhook-config-file=" + filepath.Join(dir, "authenticate"),
		"--authentication-token-webhook-version=v1",
		"--authentication-token-webhook-cache-ttl=1ms",
	}, nil
}

func (w *webhookServer) set(subject string, s stance) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.stances[subject], w.asked[subject] = s, 0
}

func (w *webhookServer) timesAsked(subject string) int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.asked[subject]
}
