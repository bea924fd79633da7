package main

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime"

	"edgeproxy.io/edgeproxy/test/rig"
)

// directFleet is nodes that list and watch the API server as informers do: in
// protobuf, over one HTTP/2 connection each, accepting gzip. They decode no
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
	transport *http.Transport

	mu   sync.Mutex
	held map[resource]map[string]uint64 // the hash of each object
}

func (s *site) newDirectFleet(ctx context.Context) *directFleet {
	f := &directFleet{site: s}
	f.life, f.end = context.WithCancel(ctx)
	for _, n := range s.nodes {
		f.members = append(f.members, &directNode{held: map[resource]map[string]uint64{}, transport: &http.Transport{
			TLSClientConfig: n.tls.Clone(), ForceAttemptHTTP2: true,
			DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
				conn, err := f.dial(ctx, network, address)
				if err != nil {
					return nil, err
				}
				context.AfterFunc(f.life, func() { _ = conn.Close() })
				return conn, nil
			},
		}})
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
	return span(0, len(f.nodes))
}

func (f *directFleet) get(i int, r resource, query url.Values) (io.ReadCloser, error) {
	if selector := r.selector(f.nodes[i].name); selector != "" {
		query.Set("fieldSelector", selector)
	}
	request, err := http.NewRequestWithContext(f.life, http.MethodGet, "https://"+f.cluster.Addr+r.path()+"?"+query.Encode(), nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Accept", runtime.ContentTypeProtobuf)
	response, err := f.members[i].transport.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusOK {
		_ = response.Body.Close()
		return nil, fmt.Errorf("%s: GET %s: %s", f.nodes[i].name, request.URL, response.Status)
	}
	return response.Body, nil
}

func (f *directFleet) watch(ctx context.Context, r resource) error {
	return f.each(ctx, "direct: first sync of "+string(r), len(f.members), writers, func(_ context.Context, i int) error {
		// Unlike an informer's 0, no version is sure to include the latest write.
		list, err := f.get(i, r, url.Values{})
		if err != nil {
			return err
		}
		defer func() { _ = list.Close() }()
		data, err := io.ReadAll(list)
		if err != nil {
			return err
		}
		version, objects := skimList(data)
		held := map[string]uint64{}
		for _, o := range objects {
			held[o.key] = o.hash
		}
		member := f.members[i]
		member.mu.Lock()
		member.held[r] = held
		member.mu.Unlock()

		events, err := f.get(i, r, url.Values{"watch": {"true"}, "resourceVersion": {version}, "timeoutSeconds": {"86400"}})
		if err != nil {
			return err
		}
		f.readers.Go(func() {
			defer func() { _ = events.Close() }()
			if err := f.follow(i, r, events); f.life.Err() == nil {
				f.fail(fmt.Errorf("the direct watch of %s on %s ended: %w", f.nodes[i].name, r, err))
			}
		})
		return nil
	})
}

func (f *directFleet) follow(i int, r resource, events io.Reader) error {
	var length [4]byte
	var frame []byte
	for member := f.members[i]; ; {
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
		if kind != "MODIFIED" && kind != "ADDED" {
			return fmt.Errorf("an event of type %q, which no workload causes", kind)
		}
		member.mu.Lock()
		member.held[r][object.key] = object.hash
		member.mu.Unlock()
		f.deliver(i, arrival{at, object.version})
	}
}

// verify compares the nodes' hashes with those of an administrator's list.
func (f *directFleet) verify(ctx context.Context, r resource) error {
	f.logf("direct: verifying %s", r)
	data, err := f.client.CoreV1().RESTClient().Get().AbsPath(r.path()).DoRaw(ctx)
	if err != nil {
		return err
	}
	_, objects := skimList(data)
	if len(objects) == 0 {
		return fmt.Errorf("found no %s to compare with", r)
	}
	want := map[string]map[string]uint64{} // by field selector
	for _, o := range objects {
		selector := r.selector(o.podNode())
		if want[selector] == nil {
			want[selector] = map[string]uint64{}
		}
		want[selector][o.key] = o.hash
	}
	for i, member := range f.members {
		member.mu.Lock()
		same := maps.Equal(member.held[r], want[r.selector(f.nodes[i].name)])
		member.mu.Unlock()
		if !same {
			return fmt.Errorf("the %s that %s watched directly differ from the API server's", r, f.nodes[i].name)
		}
	}
	return nil
}
