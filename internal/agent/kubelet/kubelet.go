// Package kubelet works out the status that kubelet has given each pod, from its
// calls to the API, whether or not those reach the cluster.
//
// To report a status, kubelet gets the pod, and patches it with the difference
// from that copy. So a patch means nothing on top of the previous one, and a get
// with no patch after it says that the copy's status is right.
package kubelet

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"sync"
	"time"

	jsonpatch "github.com/evanphx/json-patch/v5"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/strategicpatch"

	"edgeproxy.io/edgeproxy/internal/agent/local"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

const (
	// patchWait is how long after a get its patch may come. kubelet sends it at once.
	patchWait = 2 * time.Second
	// retryWait is the same for a get from before the agent's start. If that lost
	// the patch, kubelet tries again within 10 s.
	retryWait = 15 * time.Second
)

// Pods are the node's own; see store.Store.
type Pods interface {
	// OwnPod returns the cluster's copy of a pod, or nil if it is not the node's.
	OwnPod(types.NamespacedName) []byte
	Report(local.Report)
	// Presume and Presumed keep a get that waits for its patch across a crash.
	Presume(types.NamespacedName, *corev1.PodStatus)
	Presumed() []local.Report
}

// Listener follows one node's calls. It is safe for concurrent use.
type Listener struct {
	pods Pods

	mu   sync.Mutex
	gets map[types.NamespacedName]*get // those that may still be followed by a patch
}

type get struct {
	pod     []byte // nil if the get came before the agent's start
	timeout *time.Timer
}

// NewListener returns a Listener that reports to pods.
func NewListener(pods Pods) *Listener {
	l := &Listener{pods: pods, gets: map[types.NamespacedName]*get{}}
	for _, word := range pods.Presumed() {
		l.awaitPatch(&get{}, word, retryWait)
	}
	return l
}

// Got takes the pod that kubelet's get returned. live says that it came from the cluster.
func (l *Listener) Got(key types.NamespacedName, pod []byte, live bool) {
	l.takeGet(key)
	decoded, err := decode(pod)
	if err != nil || l.pods.OwnPod(key) == nil {
		return
	}
	l.pods.Presume(key, &decoded.Status)
	l.awaitPatch(&get{pod: pod}, local.Report{Pod: key, UID: decoded.UID, Status: decoded.Status, Delivered: live}, patchWait)
}

// awaitPatch reports a word unless kubelet makes another call for its pod in time.
func (l *Listener) awaitPatch(g *get, word local.Report, wait time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.gets[word.Pod] = g
	g.timeout = time.AfterFunc(wait, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		if l.gets[word.Pod] == g {
			delete(l.gets, word.Pod)
			l.pods.Report(word)
		}
	})
}

func (l *Listener) takeGet(key types.NamespacedName) (pod []byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	g := l.gets[key]
	if g == nil {
		return nil
	}
	g.timeout.Stop()
	delete(l.gets, key)
	return g.pod
}

// Patch takes the node's patch of a pod's status, before it is sent. The result
// takes the cluster's response, or the zero value if there was none, and says why
// the patch was not taken as kubelet's word.
func (l *Listener) Patch(key types.NamespacedName, kind types.PatchType, patch []byte) func(transport.Response) error {
	got := l.takeGet(key)
	l.pods.Presume(key, nil)
	return func(response transport.Response) error {
		accepted := response.Code == http.StatusOK
		if !accepted && !unanswered(response) {
			return fmt.Errorf("the cluster answered %d", response.Code)
		}
		base := got
		switch own := l.pods.OwnPod(key); {
		case own == nil:
			return errors.New("the pod is not this node's")
		case base == nil:
			base = own
		}
		pod, err := patched(base, kind, patch)
		if !accepted {
			if err == nil {
				l.pods.Report(local.Report{Pod: key, UID: pod.UID, Status: pod.Status})
			}
			return err
		}

		stored, storedErr := decode(response.Body)
		if storedErr != nil {
			return storedErr
		}
		// The stored pod may have a verdict that came between the get and the patch.
		if got == nil || err != nil {
			pod = stored
		}
		l.pods.Report(local.Report{Pod: key, UID: pod.UID, Status: pod.Status, Delivered: true})
		return nil
	}
}

// unanswered reports whether the cluster said nothing about the patch itself.
func unanswered(response transport.Response) bool {
	return response.Code == 0 || response.Code == http.StatusTooManyRequests || response.Code >= http.StatusInternalServerError
}

func patched(base []byte, kind types.PatchType, patch []byte) (pod *corev1.Pod, err error) {
	defer func() {
		// strategicpatch panics on a merge key that is a list or an object.
		if cause := recover(); cause != nil {
			err = fmt.Errorf("the patch is malformed: %v", cause)
		}
	}()
	var merged []byte
	switch kind {
	case types.StrategicMergePatchType:
		if patch, err = withoutNewerFields(patch); err == nil {
			merged, err = strategicpatch.StrategicMergePatch(base, patch, corev1.Pod{})
		}
	case types.MergePatchType:
		merged, err = jsonpatch.MergePatch(base, patch)
	default:
		err = fmt.Errorf("kubelet sends no patches of the type %q", kind)
	}
	if err != nil {
		return nil, err
	}
	if pod, err = decode(merged); err != nil {
		return nil, err
	}
	return pod, check(&pod.Status)
}

func decode(data []byte) (*corev1.Pod, error) {
	pod := &corev1.Pod{}
	return pod, json.Unmarshal(data, pod)
}

// check stands in for the API server, for what goes into endpoints.
func check(status *corev1.PodStatus) error {
	if len(status.Conditions) == 0 {
		return errors.New("the status has no conditions")
	}
	for _, c := range status.Conditions {
		known := c.Status == corev1.ConditionTrue || c.Status == corev1.ConditionFalse || c.Status == corev1.ConditionUnknown
		if !known && (c.Type == corev1.PodReady || c.Type == corev1.ContainersReady) {
			return fmt.Errorf("the condition %s has the status %q", c.Type, c.Status)
		}
	}
	addresses := status.PodIPs
	if status.PodIP != "" {
		addresses = append([]corev1.PodIP{{IP: status.PodIP}}, addresses...)
	}
	for _, address := range addresses {
		if ip, err := netip.ParseAddr(address.IP); err != nil || ip.IsUnspecified() || ip.Zone() != "" {
			return fmt.Errorf("%q is not a pod's address", address.IP)
		}
	}
	return nil
}
