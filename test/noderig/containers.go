//go:build node

package noderig

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"edgeproxy.io/edgeproxy/test/rig"
)

// ContainerState is one run of a pod's container, as the runtime knows it. It
// needs neither kubelet nor a cluster, so it holds when the link is down.
type ContainerState struct {
	ID                   string
	Namespace, Pod, Name string
	Image                string
	Created              time.Time
	Started, Finished    time.Time // zero until then
	ExitCode             int
	logFile              string
}

// Running reports whether the container has started and not finished.
func (c ContainerState) Running() bool { return !c.Started.IsZero() && c.Finished.IsZero() }

// Containers lists the node's containers, oldest first and without sandboxes.
// Those that have finished stay until kubelet removes them.
func (n *Node) Containers() ([]ContainerState, error) {
	ids, err := n.ctr("containers", "list", "--quiet", `labels."io.cri-containerd.kind"==container`)
	if err != nil {
		return nil, err
	}
	var containers []ContainerState
	for id := range strings.FieldsSeq(ids) {
		container, err := n.inspect(id)
		switch {
		case err == nil:
			containers = append(containers, container)
		case errors.Is(err, fs.ErrNotExist) || strings.Contains(err.Error(), "not found"):
			// It is being made or removed.
		default:
			return nil, fmt.Errorf("inspect container %s: %w", id, err)
		}
	}
	slices.SortFunc(containers, func(a, b ContainerState) int { return a.Created.Compare(b.Created) })
	return containers, nil
}

func (n *Node) inspect(id string) (ContainerState, error) {
	infoJSON, err := n.ctr("containers", "info", id)
	if err != nil {
		return ContainerState{}, err
	}
	var info struct {
		Image      string
		Labels     map[string]string
		Extensions map[string]struct{ Value []byte }
	}
	if err := json.Unmarshal([]byte(infoJSON), &info); err != nil {
		return ContainerState{}, err
	}
	var extension struct{ Metadata struct{ LogPath string } }
	if err := json.Unmarshal(info.Extensions["io.cri-containerd.container.metadata"].Value, &extension); err != nil {
		return ContainerState{}, err
	}
	statusJSON, err := os.ReadFile(n.path("containerd", "io.containerd.grpc.v1.cri", "containers", id, "status"))
	if err != nil {
		return ContainerState{}, err
	}
	var status struct {
		CreatedAt, StartedAt, FinishedAt int64
		ExitCode                         int
	}
	if err := json.Unmarshal(statusJSON, &status); err != nil {
		return ContainerState{}, err
	}
	return ContainerState{
		ID:        id,
		Namespace: info.Labels["io.kubernetes.pod.namespace"],
		Pod:       info.Labels["io.kubernetes.pod.name"],
		Name:      info.Labels["io.kubernetes.container.name"],
		Image:     info.Image,
		Created:   fromNanoseconds(status.CreatedAt),
		Started:   fromNanoseconds(status.StartedAt),
		Finished:  fromNanoseconds(status.FinishedAt),
		ExitCode:  status.ExitCode,
		logFile:   extension.Metadata.LogPath,
	}, nil
}

func fromNanoseconds(nanoseconds int64) time.Time {
	if nanoseconds == 0 {
		return time.Time{}
	}
	return time.Unix(0, nanoseconds)
}

// Latest returns the latest run of a container, or an error if it has had none.
func (n *Node) Latest(namespace, pod, name string) (ContainerState, error) {
	containers, err := n.Containers()
	if err != nil {
		return ContainerState{}, err
	}
	for _, c := range slices.Backward(containers) {
		if c.Namespace == namespace && c.Pod == pod && c.Name == name {
			return c, nil
		}
	}
	return ContainerState{}, fmt.Errorf("node %s has no container %s of pod %s/%s", n.Name, name, namespace, pod)
}

// AwaitRunning waits until a container runs.
func (n *Node) AwaitRunning(ctx context.Context, namespace, pod, name string) (c ContainerState, err error) {
	err = rig.Poll(ctx, func() error {
		if c, err = n.Latest(namespace, pod, name); err == nil && !c.Running() {
			return fmt.Errorf("container %s of pod %s/%s is not running: %+v", name, namespace, pod, c)
		}
		return err
	})
	return c, err
}

// Log returns what the container has printed in this run.
func (c ContainerState) Log() (string, error) {
	data, err := os.ReadFile(c.logFile)
	var log strings.Builder
	for line := range strings.Lines(string(data)) {
		// Time, stream, F for a full line or P for part of one, text.
		if fields := strings.SplitN(line, " ", 4); len(fields) == 4 {
			if fields[2] == "P" {
				fields[3] = strings.TrimSuffix(fields[3], "\n")
			}
			log.WriteString(fields[3])
		}
	}
	return log.String(), err
}

// Exec runs a shell script in a running container and returns its output.
func (n *Node) Exec(c ContainerState, script string) (string, error) {
	// Not through ctr, which can lose the output of a script that ends at once.
	return n.host.run("runc", "--root", n.runcRoot(), "exec", c.ID, "sh", "-c", script)
}
