package transport

import (
	"bytes"
	"sync/atomic"
)

// SetReport gives the proxy a short document for ServerOptions.Report: now, unless it
// is the same as the last, and on each connect.
func (c *Client) SetReport(report []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !bytes.Equal(report, c.report) {
		c.report = report
		c.sendReport()
	}
}

// sendReport needs c.mu.
func (c *Client) sendReport() {
	if c.conn != nil && c.report != nil {
		c.conn.link.send(record(recReport, fields{}.bytes(c.report)))
	}
}

func (s *Session) handleReport(body *scanner) error {
	if report := body.bytes(); !body.failed && s.server.opts.Report != nil {
		s.server.opts.Report(s.node, report)
	}
	return body.err("report")
}

// Counters say what a node's bytes are for, beside what Source.Sent is told. They count
// records after compression: those to the node as they are queued, and those from it
// once their message is whole.
type Counters struct {
	ResponseBytes, RequestBytes      atomic.Int64
	PipeBytesSent, PipeBytesReceived atomic.Int64
	// Unfinished is the size of the node's messages that have begun to arrive.
	Unfinished atomic.Int64
}
