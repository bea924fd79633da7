package site

import (
	"bytes"
	"context"
	"encoding/json"
	"time"

	"edgeproxy.io/edgeproxy/internal/agent/local"
	"edgeproxy.io/edgeproxy/internal/excerpt"
	"edgeproxy.io/edgeproxy/internal/sleep"
)

// reportSpacing gathers the changes of pods that start together.
const reportSpacing = 100 * time.Millisecond

// sendReports tells every peer of each change to the node's pods, until ctx ends.
func (s *Site) sendReports(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.Local.SiteReportChanged():
		}
		if !s.encodeReport() {
			continue
		}
		s.mu.Lock()
		for _, p := range s.peers {
			if p.conn != nil {
				p.conn.reportDue.raise()
			}
		}
		s.mu.Unlock()
		sleep.For(ctx, reportSpacing)
	}
}

// encodeReport brings s.report up to date.
func (s *Site) encodeReport() (changed bool) {
	report := s.Local.SiteReport()
	body, _ := json.Marshal(report) // it has only strings and booleans
	tooLong := len(body) > maxFrame || len(report.Pods) > local.MaxSitePods
	if tooLong {
		body = []byte("{}")
	}
	frame := encodeFrame(frameReport, body)
	previous := s.report.Swap(&frame)
	changed = previous == nil || !bytes.Equal(*previous, frame)
	if changed && tooLong {
		s.Log.Warn("the node has too many pods to report to its site, which keeps the cluster's view of them", "pods", len(report.Pods))
	}
	return changed
}

// takeReport takes a peer's word, if it came on the connection that the peer has now.
func (s *Site) takeReport(p *peer, c *connection, body []byte) {
	report, err := local.ParseSiteReport(body)
	if err != nil {
		s.Metrics.malformed.Inc()
		s.malformedWarnings.Do(func() {
			s.Log.Warn("ignoring a peer's report", "peer", p.Node, "error", excerpt.Message(err.Error()))
		})
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if p.conn != c {
		return
	}
	if p.report != nil {
		report.Follow(*p.report)
	}
	p.report, p.lostAt, p.failure = &report, time.Time{}, ""
	s.publishDue.raise()
}
