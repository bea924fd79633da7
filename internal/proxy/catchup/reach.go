package catchup

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	wire "edgeproxy.io/edgeproxy/internal/wire/catchup"
	"edgeproxy.io/edgeproxy/pkg/cache"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

const (
	// patience is how long the cache may take to reach a version by itself. It does so if
	// that is the version of a write to its resource, and else only with the next write.
	patience = 100 * time.Millisecond

	acceptMetadata = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json"
	pageSize       = "500"
)

func (c *call) reach(ctx context.Context, version uint64) (transport.Response, error) {
	store := c.views.Cache.Store(c.query.Resource)
	if store == nil {
		return transport.Response{}, apierrors.NewServiceUnavailable("the subscription has ended")
	}
	brief, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if version == 0 || store.WaitReached(brief, version) != nil {
		present, err := c.list(ctx)
		if err != nil {
			return transport.Response{}, err
		}
		if c.await(ctx, store, present) != nil {
			return transport.Response{}, apierrors.NewTimeoutError(fmt.Sprintf("the proxy's copy of %s is behind the cluster", c.info.GR()), 1)
		}
		version = present.version
	}
	c.views.Announce(c.caller.Node, c.query, version)
	response := transport.Response{Code: http.StatusOK, Header: http.Header{}}
	wire.Set(response.Header, wire.Reach, version)
	return response, nil
}

// listing is what a consistent list had.
type listing struct {
	version uint64
	keys    sets.Set[cache.Key]
	// newest is the highest version of its objects.
	newest uint64
}

func (c *call) list(ctx context.Context) (listing, error) {
	l := listing{keys: sets.New[cache.Key]()}
	for next := ""; ; {
		body, err := c.open(ctx, acceptMetadata, url.Values{"limit": {pageSize}, "continue": {next}})
		if err != nil {
			return l, err
		}
		var page metav1.PartialObjectMetadataList
		err = json.NewDecoder(body).Decode(&page)
		_ = body.Close()
		if err == nil {
			l.version, err = strconv.ParseUint(page.ResourceVersion, 10, 64)
		}
		if err != nil {
			return l, fmt.Errorf("reading the API server's list of %s: %w", c.info.GR(), err)
		}
		for _, item := range page.Items {
			version, _ := strconv.ParseUint(item.ResourceVersion, 10, 64) // the cache too takes any other for 0
			l.keys.Insert(cache.Key{Namespace: item.Namespace, Name: item.Name})
			l.newest = max(l.newest, version)
		}
		if next = page.Continue; next == "" {
			return l, nil
		}
	}
}

// await waits until the cache has the listed objects, and has lost those that were not listed.
func (c *call) await(ctx context.Context, store *cache.Store, l listing) error {
	outdated := func(o *cache.Object) bool {
		return o.Version() <= l.version && !l.keys.Has(o.Key()) && (c.shielded || c.selector.Matches(o))
	}
	for next := l.newest; ; next++ {
		if err := store.WaitReached(ctx, next); err != nil {
			return err
		}
		next = store.Reached()
		if next >= l.version || !slices.ContainsFunc(store.List(c.selector.Query), outdated) {
			return nil
		}
	}
}
