package agent

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"edgeproxy.io/edgeproxy/internal/version"
	"edgeproxy.io/edgeproxy/internal/wire/nodereport"
)

const reportEvery = 5 * time.Second

// keepReporting gives the link the agent's state, which it sends only if it has changed.
func (a *agent) keepReporting(ctx context.Context) {
	wait.UntilWithContext(ctx, func(context.Context) { a.report() }, reportEvery)
}

func (a *agent) report() {
	report := nodereport.Report{Version: version.String(), StoreFailing: a.disk.Err() != nil}
	if certificate, err := a.identity.Certificate(); err == nil {
		report.CertificateExpires = certificate.Leaf.NotAfter.Unix()
	}
	a.link.SetReport(report.Encode())
}
