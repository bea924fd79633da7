package join

import (
	"crypto/tls"
	"encoding/json"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"edgeproxy.io/edgeproxy/internal/wire/enrolment"
	"edgeproxy.io/edgeproxy/test/rig"
)

// A real proxy has the right clock, and the key of the CA that it offers. These do not.
func TestTheTokenGoesOnlyToAVerifiedProxy(t *testing.T) {
	pinned, other := rig.Must(rig.NewCA(t.TempDir()))(t), rig.Must(rig.NewCA(t.TempDir()))(t)
	for name, c := range map[string]struct {
		signer, offered *rig.CA
		skew            time.Duration
		given           string
		want            string
		sent            bool
	}{
		"another CA":                        {signer: other, offered: other, want: "wrong hash"},
		"the right CA, without its key":     {signer: other, offered: pinned, want: "does not pass"},
		"a clock that is behind":            {signer: pinned, offered: pinned, skew: time.Hour, want: "behind the proxy"},
		"a clock that is ahead":             {signer: pinned, offered: pinned, skew: -time.Hour, want: "ahead of"},
		"the right CA":                      {signer: pinned, offered: pinned, skew: time.Minute, want: "expired", sent: true},
		"the right CA, given on the node":   {signer: pinned, offered: other, given: string(pinned.CertPEM), want: "expired", sent: true},
		"another CA, given on the node too": {signer: other, offered: other, given: string(other.CertPEM), want: "wrong hash"},
	} {
		t.Run(name, func(t *testing.T) {
			var sent atomic.Bool
			server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if r.Header.Get("Authorization") != "" {
					sent.Store(true)
					w.WriteHeader(http.StatusUnauthorized)
					return
				}
				_ = json.NewEncoder(w).Encode(enrolment.Trust{ProxyCAs: string(c.offered.CertPEM), ClusterCAs: string(other.CertPEM), Time: time.Now().Add(c.skew)})
			}))
			server.TLS = &tls.Config{Certificates: []tls.Certificate{rig.Must(c.signer.Issue(rig.ServerSpec()))(t).TLS}}
			server.Config.ErrorLog = log.New(io.Discard, "", 0)
			server.StartTLS()
			defer server.Close()

			root := t.TempDir()
			err := Join(t.Context(), Options{
				Target:   Target{Root: root, Out: io.Discard, Warnings: io.Discard},
				Settings: Settings{Servers: []string{"wss://" + server.Listener.Addr().String()}, Pins: []string{enrolment.Pin(pinned.TLS.Leaf)}, NodeName: "till"},
				Token:    "abcdef.0123456789abcdef", CA: c.given, Timeout: rig.Patience,
			})
			if err == nil || !strings.Contains(err.Error(), c.want) || sent.Load() != c.sent {
				t.Errorf("got %v, want %q; the token was sent: %t", err, c.want, sent.Load())
			}
			if written := rig.Must(os.ReadDir(root))(t); len(written) > 0 {
				t.Errorf("it wrote %v", written)
			}
		})
	}
}

// The site tests have containerd 1.6, which lacks RuntimeConfig.
func TestCgroupDriverOfANewerRuntime(t *testing.T) {
	for want, answer := range map[string]string{systemdDriver: "\x0a\x00", cgroupfsDriver: "\x0a\x02\x08\x01", "": ""} {
		socket := filepath.Join(t.TempDir(), "s")
		server := &http.Server{Protocols: new(http.Protocols), Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Trailer", "Grpc-Status")
			_, _ = w.Write(append([]byte{0, 0, 0, 0, byte(len(answer))}, answer...))
			w.Header().Set("Grpc-Status", "0")
		})}
		server.Protocols.SetUnencryptedHTTP2(true)
		listener := rig.Must(new(net.ListenConfig).Listen(t.Context(), "unix", socket))(t)
		go func() { _ = server.Serve(listener) }()
		if got := runtime("unix://" + socket).cgroupDriver(t.Context()); got != want {
			t.Errorf("the answer %q gave the driver %q, want %q", answer, got, want)
		}
		rig.Check(t, server.Close())
	}
}

func TestKubeletIsNotTiedToALeasedAddress(t *testing.T) {
	for _, leased := range []bool{false, true} {
		j := &joiner{machine: machine{address: netip.MustParseAddr("192.168.1.11"), leased: leased}}
		if tied := strings.Contains(j.kubeletDropIn(), "--node-ip=192.168.1.11"); tied == leased {
			t.Errorf("leased: %t, but kubelet gets\n%s", leased, j.kubeletDropIn())
		}
	}
}
