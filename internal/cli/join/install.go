package join

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"edgeproxy.io/edgeproxy/internal/cli/status"
	"edgeproxy.io/edgeproxy/internal/kube/joined"
	"edgeproxy.io/edgeproxy/internal/sleep"
	"edgeproxy.io/edgeproxy/internal/wire/enrolment"
)

// gatewayLine is the line of the agent's environment that may hold a password.
var gatewayLine = regexp.MustCompile(`(?m)^HTTPS_PROXY=.*@`)

// preview prints what install would do, with the text of the files that hold settings.
func (j *joiner) preview(files []file) {
	for _, f := range slices.DeleteFunc(files, j.tree.has) {
		j.say("Would write %s", j.tree.at(f.path))
		if f.path == environmentFile || f.path == kubeletConfigFile || f.path == dropInFile {
			text := gatewayLine.ReplaceAllString(strings.TrimSpace(string(f.content)), `HTTPS_PROXY="[hidden]@`)
			j.say("    %s", strings.ReplaceAll(text, "\n", "\n    "))
		}
	}
	j.say("This was a dry run: nothing was written or started, and no certificate was asked for.")
}

// install writes the files that differ, and starts the units. If either fails, the machine is as before.
func (j *joiner) install(ctx context.Context, files []file) error {
	program := files[slices.IndexFunc(files, func(f file) bool { return f.path == joined.Program })]
	next := record{Settings: j.Settings, Runtime: j.machine.runtime, Program: fmt.Sprintf("%x", sha256.Sum256(program.content))}
	if j.last != nil {
		next.Created = j.last.Created
	}
	files = slices.DeleteFunc(files, j.tree.has)
	interrupted := j.last == nil || j.last.Unfinished
	restart := map[string]bool{
		// The user may have put a new program in place already.
		agentUnit: interrupted || j.last.Program != next.Program,
		// Only a kubelet that starts registers its Node.
		kubeletUnit: interrupted || j.cluster.Node == enrolment.NodeAbsent,
	}
	for _, f := range append([]file{{path: recordFile}}, files...) {
		restart[f.unit] = true
		for _, name := range j.tree.missing(f.path) {
			if !slices.Contains(next.Created, name) {
				next.Created = append(next.Created, name)
			}
		}
	}
	if len(files) > 0 {
		unfinished := next
		unfinished.Unfinished = true
		files = append([]file{unfinished.file()}, files...)
	}
	for _, f := range files {
		if err := errors.Join(ctx.Err(), j.tree.write(f)); err != nil {
			return j.abandon(ctx, err, false)
		}
	}
	if len(files) > 0 {
		j.say("Files: wrote %d; %s lists them", len(files), j.tree.at(recordFile))
	}
	if j.tree.live() {
		if err := j.start(ctx, restart); err != nil {
			return j.abandon(ctx, err, true)
		}
	}
	if j.tree.has(next.file()) {
		return nil
	}
	return j.tree.write(next.file())
}

// start leaves a unit alone that runs and need not restart.
func (j *joiner) start(ctx context.Context, restart map[string]bool) error {
	ctx, cancel := context.WithTimeout(ctx, j.Timeout)
	defer cancel()
	if _, err := run(ctx, "systemd-sysusers", userFile); err != nil {
		return err
	}
	if err := systemctl(ctx, "daemon-reload"); err != nil {
		return err
	}
	for _, unit := range []string{agentUnit, kubeletUnit} {
		verb := "start"
		if restart[unit] {
			verb = "restart"
		}
		err := systemctl(ctx, verb, unit)
		if err == nil && unit == agentUnit {
			err = awaitAgent(ctx)
		}
		if err != nil {
			return fmt.Errorf("%w\n'journalctl -u %s' says why", err, unit)
		}
	}
	return nil
}

// awaitAgent waits until the agent answers. systemd takes an agent for started as
// soon as there is a kubeconfig, which may be that of an earlier one.
func awaitAgent(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	for {
		_, err := status.Fetch(ctx, dataDir)
		if err == nil || !sleep.For(ctx, 250*time.Millisecond) {
			return err
		}
	}
}

// abandon puts the files back as they were and, if units were started, those too.
func (j *joiner) abandon(ctx context.Context, cause error, started bool) error {
	// An interrupt is one of the causes.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Minute)
	defer cancel()
	if started && j.last == nil {
		_ = systemctl(ctx, "stop", kubeletUnit, agentUnit) // They may never have been loaded.
	}
	err := j.tree.rollBack()
	switch {
	case started && j.last == nil:
		err = errors.Join(err, removeAddress(podsAddress()), systemctl(ctx, "daemon-reload"))
	case started:
		err = errors.Join(err, systemctl(ctx, "daemon-reload"), systemctl(ctx, "restart", agentUnit, kubeletUnit))
	}
	if err != nil {
		return fmt.Errorf("%w\nPutting the machine back as it was failed too: %w\nRun join again, or 'edgeproxy leave'", cause, err)
	}
	return fmt.Errorf("%w\nEvery file is back as it was", cause)
}

// awaitNode waits until the agent has a link, and the cluster hears from kubelet.
func (j *joiner) awaitNode(ctx context.Context) error {
	j.say("Started the agent and kubelet. Waiting for the Node.")
	ctx, cancel := context.WithTimeout(ctx, j.Timeout)
	defer cancel()
	node, err := j.findNode(ctx)
	for err != nil && sleep.For(ctx, time.Second) {
		// The attempt that the deadline cuts short says nothing of the cause.
		if found, again := j.findNode(ctx); again == nil || ctx.Err() == nil {
			node, err = found, again
		}
	}
	if err != nil {
		return fmt.Errorf("%w\nThe machine is set up, and goes on trying. Mend that and run join again, or undo it all with 'edgeproxy leave'", err)
	}
	wanted := j.nodeLabels()
	for _, key := range slices.Sorted(maps.Keys(wanted)) {
		if value, ok := node.Labels[key]; !ok || value != wanted[key] {
			j.warn("a node sets its labels only when it first registers. To give it this one: kubectl label --overwrite node %s %s=%s", j.NodeName, key, wanted[key])
		}
	}
	j.say("Node %s has joined. It is Ready once its pod network runs.", j.NodeName)
	return nil
}

func (j *joiner) findNode(ctx context.Context) (*corev1.Node, error) {
	report, err := status.Fetch(ctx, dataDir)
	if err != nil {
		return nil, err
	}
	if !report.Link.Connected {
		return nil, fmt.Errorf("the agent has no link: %s", report.Link.Error)
	}
	// The agent is on loopback, to which HTTPS_PROXY never applies.
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfigFile)
	if err != nil {
		return nil, err
	}
	config.WarningHandler = rest.NoWarnings{}
	client, err := corev1client.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	node, err := client.Nodes().Get(ctx, j.NodeName, metav1.GetOptions{})
	if err == nil && !joined.Alive(node) {
		err = errors.New("the Node's status is unknown")
	}
	if err != nil {
		return nil, fmt.Errorf("the cluster has not heard from kubelet (%w); 'journalctl -u kubelet' says why", err)
	}
	return node, nil
}
