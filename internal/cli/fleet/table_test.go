package fleet

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"edgeproxy.io/edgeproxy/internal/wire/adminapi"
)

func TestTable(t *testing.T) {
	now := time.Now()
	nodes := []adminapi.Node{
		{Name: "a", Replica: "r", Since: now.Add(-3 * time.Hour), Totals: adminapi.Totals{SentBytes: 999}},
		{
			Name: "b", Replica: "r", Connected: true, Since: now.Add(time.Minute), Group: "g", Subscriptions: 2, Backlog: 3, LagSeconds: 1.26, RoundTripSeconds: 0.0204,
			Totals:        adminapi.Totals{SentBytes: 999_999, ReceivedBytes: 1000, SavedBytes: 25e8, SentObjects: 4, Reconnects: 5},
			ResourceBytes: map[string]int64{"pods": 1, "services": 2}, Version: "v1.2.3", CertificateExpires: now.Add(49 * time.Hour),
		},
	}
	order, err := Order("SENT", now)
	if err != nil {
		t.Fatal(err)
	}
	slices.SortFunc(nodes, order)
	var out strings.Builder
	if err := WriteTable(&out, nodes, true, now); err != nil {
		t.Fatal(err)
	}
	const want = `NAME STATUS SINCE REPLICA GROUP SUBSCRIPTIONS SENT RECEIVED SAVED LAG RTT BACKLOG OBJECTS RECONNECTS RESOURCES VERSION CERTIFICATE
		b Connected 0s r g 2 1.0MB 1.0kB 2.5GB 1.3s 20ms 3 4 5 services=2B,pods=1B v1.2.3 2d1h
		a Offline 3h r <none> - 999B 0B 0B - - - 0 0 <none> <unknown> <unknown>`
	if diff := cmp.Diff(strings.Fields(want), strings.Fields(out.String())); diff != "" {
		t.Error(diff)
	}
}
