package join

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
)

// The values of kubelet's cgroupDriver.
const (
	systemdDriver  = "systemd"
	cgroupfsDriver = "cgroupfs"
)

// runtimeSockets are where containerd, CRI-O and cri-dockerd listen by default.
var runtimeSockets = []string{"/run/containerd/containerd.sock", "/run/crio/crio.sock", "/run/cri-dockerd.sock"}

// runtime is the endpoint of a container runtime. It makes a few unary calls of the
// CRI by itself, because gRPC and the CRI's types would add megabytes to every agent.
type runtime string

// findRuntime returns the one runtime that answers, and its name and version.
func findRuntime(ctx context.Context, endpoint string) (found runtime, name string, err error) {
	candidates := []runtime{runtime(endpoint)}
	if endpoint == "" {
		candidates = nil
		for _, path := range runtimeSockets {
			if _, err := os.Stat(path); err == nil {
				candidates = append(candidates, runtime("unix://"+path))
			}
		}
	}
	if len(candidates) == 0 {
		return "", "", errors.New("no container runtime is running: start containerd or CRI-O, or give --runtime-endpoint")
	}
	var failures []error
	for _, candidate := range candidates {
		answer, err := candidate.call(ctx, "Version", nil)
		switch {
		case err != nil:
			failures = append(failures, fmt.Errorf("the container runtime at %s does not serve the CRI (%w); start it, and see that containerd's disabled_plugins lacks \"cri\"", candidate, err))
		case found != "":
			return "", "", fmt.Errorf("container runtimes answer at both %s and %s; choose one with --runtime-endpoint", found, candidate)
		default:
			const runtimeName, runtimeVersion = 2, 3
			found, name = candidate, fmt.Sprintf("%s %s", field(answer, runtimeName), field(answer, runtimeVersion))
		}
	}
	if found == "" {
		return "", "", errors.Join(failures...)
	}
	return found, name, nil
}

// cgroupDriver returns the runtime's driver, which kubelet's must match, or "" if it does not say.
func (r runtime) cgroupDriver(ctx context.Context) string {
	if answer, err := r.call(ctx, "RuntimeConfig", nil); err == nil && len(fields(answer, 1)) > 0 {
		// The one field of the Linux section is 1 for cgroupfs, and 0, so left out, for systemd.
		if bytes.Equal(field(field(answer, 1), 1), []byte{1}) {
			return cgroupfsDriver
		}
		return systemdDriver
	}
	// containerd before 2.0 lacks that call, but a verbose status has its config.
	verbose := protowire.AppendVarint(protowire.AppendTag(nil, 1, protowire.VarintType), 1)
	answer, _ := r.call(ctx, "Status", verbose)
	const info, key, value = 2, 1, 2
	for _, entry := range fields(answer, info) {
		var config struct {
			Containerd struct {
				DefaultRuntimeName string
				Runtimes           map[string]struct{ Options struct{ SystemdCgroup bool } }
			}
		}
		if string(field(entry, key)) == "config" && json.Unmarshal(field(entry, value), &config) == nil {
			if config.Containerd.Runtimes[config.Containerd.DefaultRuntimeName].Options.SystemdCgroup {
				return systemdDriver
			}
			return cgroupfsDriver
		}
	}
	return ""
}

// removePods stops and removes every pod, and returns how many there were.
func (r runtime) removePods(ctx context.Context) (int, error) {
	answer, err := r.call(ctx, "ListPodSandbox", nil)
	pods := fields(answer, 1)
	for _, pod := range pods {
		id := protowire.AppendBytes(protowire.AppendTag(nil, 1, protowire.BytesType), field(pod, 1))
		_, stopErr := r.call(ctx, "StopPodSandbox", id)
		_, removeErr := r.call(ctx, "RemovePodSandbox", id)
		err = errors.Join(err, cmp.Or(stopErr, removeErr))
	}
	return len(pods), err
}

func (r runtime) call(ctx context.Context, method string, message []byte) ([]byte, error) {
	const headerSize, maxAnswer = 5, 16 << 20 // A message follows a byte of flags and its length.
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	body := append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(message))), message...)
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://localhost/runtime.v1.RuntimeService/"+method, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header = http.Header{"Content-Type": {"application/grpc"}, "Te": {"trailers"}}
	transport := &http.Transport{Protocols: new(http.Protocols), DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", strings.TrimPrefix(string(r), "unix://"))
	}}
	transport.Protocols.SetUnencryptedHTTP2(true)
	defer transport.CloseIdleConnections()
	response, err := transport.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	answer, err := io.ReadAll(io.LimitReader(response.Body, maxAnswer))
	if err != nil {
		return nil, err
	}
	if response.Trailer.Get("Grpc-Status") != "0" || len(answer) < headerSize {
		// A call that fails at once has its verdict in the header.
		return nil, fmt.Errorf("%s: %s", method, cmp.Or(response.Trailer.Get("Grpc-Message"), response.Header.Get("Grpc-Message"), response.Status))
	}
	return answer[headerSize:], nil
}

// fields returns each value of a field of a protobuf message, up to any damage.
func fields(message []byte, number protowire.Number) (values [][]byte) {
	for len(message) > 0 {
		found, kind, length := protowire.ConsumeField(message)
		if length < 0 {
			break
		}
		if found == number {
			_, _, tagLength := protowire.ConsumeTag(message)
			value := message[tagLength:length]
			if kind == protowire.BytesType {
				value, _ = protowire.ConsumeBytes(value)
			}
			values = append(values, value)
		}
		message = message[length:]
	}
	return values
}

// field returns a field's value, or nil.
func field(message []byte, number protowire.Number) []byte {
	if values := fields(message, number); len(values) > 0 {
		return values[len(values)-1]
	}
	return nil
}
