package fleet

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	// clientTimeout leaves time for a review, a survey and an explanation.
	clientTimeout = time.Minute
	maxAnswer     = 64 << 20
)

// Client asks one replica about the whole fleet.
type Client struct {
	base          *url.URL
	authorization string
}

// NewClient takes the URL of an admin port, and a bearer token or none.
func NewClient(address, token string) (*Client, error) {
	whole := address
	if !strings.Contains(address, "://") {
		whole = "http://" + address
	}
	base, err := url.Parse(whole)
	if err != nil || base.Hostname() == "" || base.Scheme != "http" && base.Scheme != "https" {
		return nil, fmt.Errorf("%q is not the URL of an admin port, such as http://127.0.0.1:10444", address)
	}
	c := &Client{base: base}
	if strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return nil, errors.New("the token has a space, a line break or another character that no token has")
	}
	if token != "" {
		c.authorization = "Bearer " + token
	}
	return c, nil
}

// ExposesToken reports whether a token would leave the machine unencrypted.
func (c *Client) ExposesToken() bool {
	return c.authorization != "" && c.base.Scheme == "http" && !loopbackHost(c.base.Host)
}

// Nodes lists the nodes, by name.
func (c *Client) Nodes(ctx context.Context) (*NodeList, error) {
	list := &NodeList{}
	err := c.get(ctx, nodesPath, nil, list)
	if err == nil && len(list.Replicas) == 0 {
		err = c.stranger()
	}
	return list, err
}

// Explain says why a node sees an object as it does.
func (c *Client) Explain(ctx context.Context, q Question) (*Explanation, error) {
	e := &Explanation{}
	err := c.get(ctx, explainPath, q.values(), e)
	if err == nil && e.Result == "" {
		err = c.stranger()
	}
	return e, err
}

func (c *Client) stranger() error {
	return fmt.Errorf("%s is not the admin port of edgeproxy serve; check --admin", c.base.Redacted())
}

func (c *Client) get(ctx context.Context, path string, query url.Values, answer any) error {
	target := c.base.JoinPath(path)
	target.RawQuery = query.Encode()
	body, _, err := get(ctx, &http.Client{CheckRedirect: refuseRedirect}, target, c.authorization, clientTimeout)
	var refusal *apierrors.StatusError
	switch {
	case errors.As(err, &refusal):
		return err
	case err != nil:
		return fmt.Errorf("asking %s: %w; check that --admin names the admin port of a running edgeproxy serve", c.base.Redacted(), err)
	case json.Unmarshal(body, answer) != nil:
		return c.stranger()
	}
	return nil
}

// refuseRedirect keeps credentials from going anywhere but where they were sent.
func refuseRedirect(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }

// get returns the body of a 200. A refusal by the API comes as a StatusError.
func get(ctx context.Context, client *http.Client, target *url.URL, authorization string, timeout time.Duration) ([]byte, http.Header, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("timed out after %s", timeout))
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, target.String(), nil)
	if err != nil {
		return nil, nil, err
	}
	if authorization != "" {
		request.Header.Set("Authorization", authorization)
	}
	response, err := client.Do(request)
	if err != nil {
		return nil, nil, errors.Unwrap(err) // a url.Error, whose URL only clutters the message
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(io.LimitReader(response.Body, maxAnswer+1))
	var status metav1.Status
	switch {
	case err != nil:
		return nil, nil, err
	case len(body) > maxAnswer:
		return nil, nil, fmt.Errorf("the answer is larger than %d MiB", maxAnswer>>20)
	case response.StatusCode == http.StatusOK:
		return body, response.Header, nil
	case json.Unmarshal(body, &status) == nil && status.Kind == "Status" && response.StatusCode >= http.StatusBadRequest:
		status.Code = int32(response.StatusCode)
		return nil, nil, &apierrors.StatusError{ErrStatus: status}
	default:
		return nil, nil, fmt.Errorf("got HTTP status %d", response.StatusCode)
	}
}
