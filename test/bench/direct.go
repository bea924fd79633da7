package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime"

	"edgeproxy.io/edgeproxy/pkg/transport"
	"edgeproxy.io/edgeproxy/test/rig"
)

// directFleet is nodes that list and watch the API server as informers do: in
// protobuf, over one HTTP/2 connection for each caller, accepting gzip. They decode no
// objects, so that their own work adds little to the latency: see wire.go.
type directFleet struct {
	*site
	meter
	inbox
	members []*directNode

	life    context.Context
	end     context.CancelFunc
	readers sync.WaitGroup
}

type directNode struct {
	transports map[caller]*http.Transport
	informers  []*informer
}

// informer is one watch of a node.
type informer struct {
	watch
	index   int    // of the node
	version string // from which it watches next

	mu   sync.Mutex
	held hashes
}

// hashes has the hash of each object, by its key.
type hashes map[string]uint64

// newDirectFleet returns the first n nodes.
func (s *site) newDirectFleet(ctx context.Context, n int) *directFleet {
	f := &directFleet{site: s}
	f.life, f.end = context.WithCancel(ctx)
	dial := func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := f.dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		context.AfterFunc(f.life, func() { _ = conn.Close() })
		return conn, nil
	}
	for _, n := range s.nodes[:n] {
		member := &directNode{transports: map[caller]*http.Transport{}}
		for _, c := range []caller{kubelet, kubeProxy, coreDNS} {
			config := n.tls.Clone()
			if c != kubelet {
				config.Certificates = nil
			}
			member.transports[c] = &http.Transport{TLSClientConfig: config, ForceAttemptHTTP2: true, DialContext: dial}
		}
		f.members = append(f.members, member)
	}
	return f
}

func (f *directFleet) close() {
	f.end()
	f.readers.Wait()
}

func (f *directFleet) server() *rig.Process { return f.cluster.APIServer }
func (f *directFleet) traffic() *meter      { return &f.meter }
func (f *directFleet) deliveries() *inbox   { return &f.inbox }

func (f *directFleet) phase(_ context.Context, _ string, run func() error) error { return run() }

func (f *directFleet) audience(r resource, needers []int) []int {
	if r == pods {
		return needers
	}
	return span(0, len(f.members))
}

func (f *directFleet) send(ctx context.Context, node int, c caller, r transport.Request) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, r.Method, "https://"+f.cluster.Addr+r.URI, bytes.NewReader(r.Body))
	if err != nil {
		return nil, err
	}
	maps.Copy(request.Header, r.Header)
	request.Header.Set("Accept", runtime.ContentTypeProtobuf)
	if c != kubelet {
		request.Header.Set("Authorization", "Bearer "+f.nodes[node].tokens[c])
	}
	return f.members[node].transports[c].RoundTrip(request)
}

func (f *directFleet) do(ctx context.Context, node int, request transport.Request) (transport.Response, error) {
	response, err := f.send(ctx, node, kubelet, request)
	if err != nil {
		return transport.Response{}, err
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	return transport.Response{Code: response.StatusCode, Header: response.Header, Body: body}, err
}

func (f *directFleet) get(in *informer, query url.Values) (io.ReadCloser, error) {
	for name, selector := range map[string]string{"fieldSelector": in.fieldSelector(), "labelSelector": in.labels} {
		if selector != "" {
			query.Set(name, selector)
		}
	}
	uri := in.resource.path(in.namespace) + "?" + query.Encode()
	response, err := f.send(f.life, in.index, in.caller, transport.Request{Method: http.MethodGet, URI: uri})
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusOK {
		_ = response.Body.Close()
		return nil, fmt.Errorf("%s: GET %s: %s", nodeName(in.index), uri, response.Status)
	}
	return response.Body, nil
}

func (f *directFleet) watch(ctx context.Context, p plan) error {
	return f.inform(ctx, "direct: first sync", p, func(in *informer) (url.Values, error) {
		// Unlike an informer's 0, no version is sure to include the latest write.
		list, err := f.get(in, url.Values{})
		if err != nil {
			return nil, err
		}
		defer func() { _ = list.Close() }()
		data, err := io.ReadAll(list)
		if err != nil {
			return nil, err
		}
		var objects []skimmed
		in.version, objects = skimList(data)
		in.held = hashes{}
		for _, o := range objects {
			in.held[o.key] = o.hash
		}
		return url.Values{"timeoutSeconds": {"86400"}}, nil
	})
}

// An informer ends each watch after five to ten minutes, and starts another.
const minWatchSeconds, meanWatchSeconds = 300, 450

func reflectorQuery(timeoutSeconds int) url.Values {
	return url.Values{"allowWatchBookmarks": {"true"}, "timeoutSeconds": {strconv.Itoa(timeoutSeconds)}}
}

// resume is watch for nodes that have long been running. They do not list, but
// start from one list for all, and are at any point in the lives of their watches.
func (f *directFleet) resume(ctx context.Context, p plan) (err error) {
	listings := map[resource]listing{}
	for _, w := range p(0) {
		if _, listed := listings[w.resource]; !listed {
			if listings[w.resource], err = f.list(ctx, w.resource); err != nil {
				return err
			}
		}
	}
	return f.inform(ctx, "direct: starting watches", p, func(in *informer) (url.Values, error) {
		in.version, in.held = listings[in.resource].version, hashes{}
		maps.Copy(in.held, listings[in.resource].selected[in.selection()])
		return reflectorQuery(1 + rand.IntN(meanWatchSeconds)), nil
	})
}

// inform starts informers. Each is filled by prepare, which returns the query of its first watch.
func (f *directFleet) inform(ctx context.Context, what string, p plan, prepare func(*informer) (url.Values, error)) error {
	return f.each(ctx, what, len(f.members), writers, func(_ context.Context, i int) error {
		for _, w := range p(i) {
			in := &informer{watch: w, index: i}
			query, err := prepare(in)
			if err != nil {
				return err
			}
			events, err := f.openWatch(in, query)
			if err != nil {
				return err
			}
			f.members[i].informers = append(f.members[i].informers, in)
			f.readers.Go(func() {
				if err := f.keepWatching(in, events); f.life.Err() == nil {
					f.fail(fmt.Errorf("the direct watch of %s on %s ended: %w", nodeName(i), w.resource, err))
				}
			})
		}
		return nil
	})
}

func (f *directFleet) openWatch(in *informer, query url.Values) (io.ReadCloser, error) {
	query.Set("watch", "true")
	query.Set("resourceVersion", in.version)
	return f.get(in, query)
}

func (f *directFleet) keepWatching(in *informer, events io.ReadCloser) error {
	for {
		err := f.follow(in, events)
		_ = events.Close()
		if !errors.Is(err, io.EOF) {
			return err
		}
		if events, err = f.openWatch(in, reflectorQuery(minWatchSeconds+rand.IntN(minWatchSeconds))); err != nil {
			return err
		}
	}
}

func (f *directFleet) follow(in *informer, events io.Reader) error {
	var length [4]byte
	var frame []byte
	for {
		if _, err := io.ReadFull(events, length[:]); err != nil {
			return err
		}
		size := int(binary.BigEndian.Uint32(length[:]))
		frame = slices.Grow(frame[:0], size)[:size]
		if _, err := io.ReadFull(events, frame); err != nil {
			return err
		}
		at := time.Now()
		kind, object := skimEvent(frame)
		in.version = object.version
		switch kind {
		case "BOOKMARK":
		case "MODIFIED", "ADDED":
			in.mu.Lock()
			in.held[object.key] = object.hash
			in.mu.Unlock()
			f.deliver(in.index, arrival{at, object.version})
		default:
			return fmt.Errorf("an event of type %q, which no workload causes", kind)
		}
	}
}

// listing is an administrator's list of a resource.
type listing struct {
	version  string
	selected map[string]hashes // by selection
}

func (f *directFleet) list(ctx context.Context, r resource) (listing, error) {
	data, err := f.client.CoreV1().RESTClient().Get().AbsPath(r.path("")).DoRaw(ctx)
	if err != nil {
		return listing{}, err
	}
	version, objects := skimList(data)
	selected := map[string]hashes{}
	for _, o := range objects {
		var node string
		if r == pods {
			node = o.podNode()
		}
		for _, selection := range selections(o.name(), node) {
			if selected[selection] == nil {
				selected[selection] = hashes{}
			}
			selected[selection][o.key] = o.hash
		}
	}
	if len(objects) == 0 {
		return listing{}, fmt.Errorf("found no %s to compare with", r)
	}
	return listing{version, selected}, nil
}

// verify compares the nodes' hashes with those of an administrator's list.
func (f *directFleet) verify(ctx context.Context, r resource) error {
	f.logf("direct: verifying %s", r)
	want, err := f.list(ctx, r)
	if err != nil {
		return err
	}
	for i, member := range f.members {
		for _, in := range member.informers {
			if in.resource != r {
				continue
			}
			in.mu.Lock()
			same := maps.Equal(in.held, want.selected[in.selection()])
			in.mu.Unlock()
			if !same {
				return fmt.Errorf("the %s that %s watched directly differ from the API server's", r, nodeName(i))
			}
		}
	}
	return nil
}
