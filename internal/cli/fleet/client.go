// Package fleet is `edgeproxy nodes` and `edgeproxy explain`: the client of the
// admin API, and the text that the commands print.
package fleet

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"edgeproxy.io/edgeproxy/internal/wire/adminapi"
)

// clientTimeout leaves time for a review, the replicas' reports and an explanation.
const clientTimeout = time.Minute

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
	return c.authorization != "" && c.base.Scheme == "http" && !adminapi.LoopbackHost(c.base.Host)
}

// Nodes lists the nodes, by name.
func (c *Client) Nodes(ctx context.Context) (*adminapi.NodeList, error) {
	list := &adminapi.NodeList{}
	err := c.get(ctx, adminapi.NodesPath, nil, list)
	if err == nil && len(list.Replicas) == 0 {
		err = c.notAdminPort()
	}
	return list, err
}

// Explain says why a node sees an object as it does.
func (c *Client) Explain(ctx context.Context, q adminapi.Question) (*adminapi.Explanation, error) {
	e := &adminapi.Explanation{}
	err := c.get(ctx, adminapi.ExplainPath, q.Values(), e)
	if err == nil && e.Result == "" {
		err = c.notAdminPort()
	}
	return e, err
}

func (c *Client) notAdminPort() error {
	return fmt.Errorf("%s is not the admin port of edgeproxy serve; check --admin", c.base.Redacted())
}

func (c *Client) get(ctx context.Context, path string, query url.Values, answer any) error {
	target := c.base.JoinPath(path)
	target.RawQuery = query.Encode()
	body, _, err := adminapi.Get(ctx, &http.Client{CheckRedirect: adminapi.RefuseRedirect}, target, c.authorization, clientTimeout)
	var refusal *apierrors.StatusError
	switch {
	case errors.As(err, &refusal):
		return err
	case err != nil:
		return fmt.Errorf("asking %s: %w; check that --admin names the admin port of a running edgeproxy serve", c.base.Redacted(), err)
	case json.Unmarshal(body, answer) != nil:
		return c.notAdminPort()
	}
	return nil
}
