package main

import (
	"context"
	"errors"
	"time"

	"edgeproxy.io/edgeproxy/test/rig"
)

// requests are counts of what the API server has been asked.
type requests struct{ all, lists, reviews, tokenReviews float64 }

func (r requests) since(before requests) requests {
	return requests{r.all - before.all, r.lists - before.lists, r.reviews - before.reviews, r.tokenReviews - before.tokenReviews}
}

func (s *site) apiServerMetrics(ctx context.Context) (rig.Metrics, error) {
	text, err := s.cluster.Client.CoreV1().RESTClient().Get().AbsPath("/metrics").SetHeader("Accept", "text/plain").DoRaw(ctx)
	if err != nil {
		return nil, err
	}
	return rig.ParseMetrics(string(text))
}

func (s *site) readRequests(ctx context.Context) (requests, error) {
	metrics, err := s.apiServerMetrics(ctx)
	return requestsIn(metrics), err
}

func requestsIn(metrics rig.Metrics) (r requests) {
	r.all = metrics.Sum("apiserver_request_total")
	// The API server lists other resources for itself now and then.
	for _, name := range []string{"endpointslices", "services", "nodes", "pods"} {
		r.lists += metrics.Sum("apiserver_request_total", "verb", "LIST", "resource", name)
		// A streaming list counts as a watch there.
		r.lists += metrics.Sum("apiserver_watch_list_duration_seconds_count", "resource", name)
	}
	r.reviews = metrics.Sum("apiserver_request_total", "resource", "subjectaccessreviews")
	r.tokenReviews = metrics.Sum("apiserver_request_total", "resource", "tokenreviews")
	return r
}

// storm is what it took for every node to sync again.
type storm struct {
	requests
	took           time.Duration
	objects, dials int64
}

func (s *site) playStorm(ctx context.Context, f *edgeFleet, breakLinks func() error) (result storm, err error) {
	if err := pause(ctx, s.rest); err != nil {
		return result, err
	}
	before, err := s.readRequests(ctx)
	if err != nil {
		return result, err
	}
	objects, dials := f.total.Load(), f.dials.Load()
	if result.took, err = f.resync(ctx, breakLinks); err != nil {
		return result, err
	}
	after, err := s.readRequests(ctx)
	result.requests = after.since(before)
	result.objects, result.dials = f.total.Load()-objects, f.dials.Load()-dials
	return result, err
}

func (s *site) measureStorms(ctx context.Context, f *edgeFleet) error {
	if !s.runs("storm") {
		return nil
	}
	s.logf("storm: dropping every connection")
	var dropped storm
	err := f.phase(ctx, "storm", func() (err error) {
		dropped, err = s.playStorm(ctx, f, f.drop)
		return err
	})
	if err != nil {
		return err
	}
	s.reportStorm("Storm", dropped, atMost(30, "30 s", 10000), atMost(0, "0", 10000))
	if err := f.verify(ctx, endpointSlices); err != nil {
		return err
	}

	s.logf("storm: killing the proxy and starting it again")
	restarted, err := s.playStorm(ctx, f, func() error {
		began := time.Now()
		if err := f.proxy.Restart(ctx); err != nil || s.profileDir == "" {
			return err
		}
		// The profile can only begin once there is a process to ask.
		return f.phase(ctx, "restart", func() error {
			_, err := f.lastSyncAfter(ctx, began)
			return err
		})
	})
	if err != nil {
		return err
	}
	if restarted.lists == 0 {
		return errors.New("the API server's metrics show no list even from a new proxy, so they prove nothing about a storm")
	}
	s.reportStorm("Storm after a proxy restart", restarted, target{}, target{})
	return f.verify(ctx, endpointSlices)
}

func (s *site) reportStorm(title string, result storm, took, lists target) {
	s.state(title+": all synced again", asTime, result.took.Seconds(), took)
	s.state(title+": lists sent to the API server", asCount, result.lists, lists)
	s.state(title+": access reviews", asCount, result.reviews, target{})
	s.state(title+": connections made", asCount, float64(result.dials), target{})
	s.state(title+": objects sent again", asCount, float64(result.objects), target{})
}
