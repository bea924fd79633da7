package fault

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"edgeproxy.io/edgeproxy/test/fault/check"
	"edgeproxy.io/edgeproxy/test/rig"
)

// syncPeriod is how often kubelet repeats a report that has failed, and compares
// its pod watch with what it knows. The real one takes 10 s.
const syncPeriod = time.Second

// kubelet reports on a node's pods through its agent, with the calls that the real one makes.
type kubelet struct {
	*recorder
	agent  *rig.Agent
	client typedcorev1.PodInterface
	pods   []*podWorker
	// failingSince is when reports stopped reaching the cluster, or 0.
	failingSince atomic.Int64
}

// podWorker changes one pod, and reports on it.
type podWorker struct {
	*kubelet
	name, app string
	// period is the mean time between changes.
	period time.Duration
	// dated gives the conditions a time of transition. With one, a return to the
	// stored readiness is a patch that does not mention it. Without, it is no patch.
	dated bool
	// Each new address is the next of the pod's own /16.
	network, addresses int

	mu      sync.Mutex // guards the worker's writes, and others' reads
	word    check.Word
	changed metav1.Time
	pending bool // the cluster has yet to acknowledge the word
}

func kubeletConfig(agent *rig.Agent) *rest.Config {
	config := rest.CopyConfig(agent.Config)
	config.UserAgent = "kubelet/v1.34.3 (linux/amd64) kubernetes/simulated"
	return config
}

func newKubelet(r *recorder, agent *rig.Agent, index int) (*kubelet, error) {
	config := kubeletConfig(agent)
	config.ContentType = runtime.ContentTypeProtobuf
	client, err := typedcorev1.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	k := &kubelet{recorder: r, agent: agent, client: client.Pods(namespace)}
	k.pods = []*podWorker{
		{app: apps()[0], period: 1500 * time.Millisecond},
		{app: apps()[1], period: 2500 * time.Millisecond, dated: true},
		// This one stays as it is for long enough that the agent forgets kubelet's word.
		{app: apps()[1], period: time.Minute},
	}
	for i, p := range k.pods {
		p.kubelet, p.name, p.network = k, fmt.Sprintf("%s-%s-%d", p.app, agent.Node, i), 1+index*len(k.pods)+i
		p.word.Status = check.Status{Address: p.nextAddress(), Ready: true, ContainersReady: true}
	}
	return k, nil
}

func (k *kubelet) silentFor() time.Duration {
	if since := k.failingSince.Load(); since != 0 {
		return k.now() - time.Duration(since)
	}
	return 0
}

func (p *podWorker) nextAddress() string {
	p.addresses++
	return fmt.Sprintf("10.%d.%d.%d", p.network, p.addresses/250%250, 1+p.addresses%250)
}

// run lasts for one history. It changes the pod until changing ends.
func (p *podWorker) run(ctx, changing context.Context, random *rand.Rand) {
	readers := p.readers(p.agent, p.name)
	nextChange := func() time.Duration { return p.now() + time.Duration(random.Int64N(int64(2*p.period))) }
	for due := nextChange(); pause(ctx, min(syncPeriod, due-p.now())); {
		if p.now() >= due {
			if changing.Err() == nil {
				p.change(random)
			}
			due = nextChange()
		}
		if !p.pending && p.watched() == p.word.Status {
			continue
		}
		p.setPending(true)
		patched, err := p.report(ctx)
		switch {
		case patched && (err == nil || isUnavailable(err)):
			p.answered(p.word.Counter, err == nil)
		case err == nil && random.IntN(2) == 0: // otherwise the next word may overtake this one
			p.awaitServed(ctx, readers)
		}
		for _, reader := range readers {
			reader.read(ctx, metav1.ListOptions{})
		}
		p.setPending(err != nil)
	}
}

func (p *podWorker) change(random *rand.Rand) {
	status := p.word.Status
	moves := random.IntN(3) == 0
	if moves {
		status.Address = p.nextAddress()
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if !moves || random.IntN(2) == 0 {
		status.Ready, status.ContainersReady = !status.Ready, !status.Ready
		if p.dated {
			p.changed = metav1.Now()
		}
	}
	p.word, p.pending = p.say(p.name, status), true
}

func (p *podWorker) setPending(pending bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.pending = pending
}

// watched returns the status that kubelet's pod watch shows.
func (p *podWorker) watched() check.Status {
	return p.lastSeen(p.agent.Node+"/"+kubeletRole, p.name).Status
}

// delivered reports whether kubelet has nothing left to do, and rightly so.
func (p *podWorker) delivered(stored check.Status) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return !p.pending && stored == p.word.Status && p.watched() == p.word.Status
}

// report gets the pod, and patches it with the difference from that copy, if there is one.
func (p *podWorker) report(ctx context.Context) (patched bool, err error) {
	// A get must not be left without its patch because the history ends.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), rig.Patience)
	defer cancel()
	var patch []byte
	pod, err := p.client.Get(ctx, p.name, metav1.GetOptions{})
	if err == nil {
		patch, err = statusPatch(pod, p.onto(pod))
	}
	if patch != nil {
		_, err = p.client.Patch(ctx, p.name, types.StrategicMergePatchType, patch, metav1.PatchOptions{}, "status")
	}
	if err != nil {
		p.failingSince.CompareAndSwap(0, int64(p.now()))
	} else if patch != nil {
		p.failingSince.Store(0)
	}
	return patch != nil, err
}

// isUnavailable reports whether the agent answered, and the cluster did not.
func isUnavailable(err error) bool {
	var status apierrors.APIStatus
	return errors.As(err, &status) && status.Status().Code >= http.StatusInternalServerError
}

// awaitServed follows a get that needed no patch. No answer says when the agent
// has understood that, so the word is due once it is served, or patience runs out.
func (p *podWorker) awaitServed(ctx context.Context, readers []*observer) {
	want := check.Backend{Pod: p.name, Node: p.agent.Node, Address: p.word.Status.Address, Ready: p.word.Status.Ready}
	lacks := func(reader *observer) bool {
		reader.read(ctx, metav1.ListOptions{})
		return !slices.Contains(p.lastSeen(reader.name, p.app).Served, want)
	}
	for began := p.now(); slices.ContainsFunc(readers, lacks) && p.now() < began+rig.Patience/2; {
		if !pause(ctx, 250*time.Millisecond) {
			return
		}
	}
	p.answered(p.word.Counter, true)
}

// onto returns a copy of a pod with kubelet's status.
func (p *podWorker) onto(pod *corev1.Pod) *corev1.Pod {
	status := p.word.Status
	ready := corev1.PodCondition{Type: corev1.PodReady, Status: corev1.ConditionTrue, LastTransitionTime: p.changed}
	if !status.Ready {
		ready.Status, ready.Reason = corev1.ConditionFalse, "ContainersNotReady"
	}
	containersReady := ready
	containersReady.Type = corev1.ContainersReady

	pod = pod.DeepCopy()
	pod.Status.Phase, pod.Status.Conditions = corev1.PodRunning, []corev1.PodCondition{ready, containersReady}
	pod.Status.PodIP, pod.Status.PodIPs = status.Address, []corev1.PodIP{{IP: status.Address}}
	pod.Status.ContainerStatuses = []corev1.ContainerStatus{{
		Name: "main", Image: "none", Ready: status.Ready, State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}},
	}}
	return pod
}

// statusPatch returns nil if the statuses are the same. The UID is a precondition.
func statusPatch(from, to *corev1.Pod) ([]byte, error) {
	before, err := json.Marshal(corev1.Pod{Status: from.Status})
	if err != nil {
		return nil, err
	}
	after, err := json.Marshal(corev1.Pod{ObjectMeta: metav1.ObjectMeta{UID: to.UID}, Status: to.Status})
	if err != nil {
		return nil, err
	}
	patch, err := strategicpatch.CreateTwoWayMergePatch(before, after, corev1.Pod{})
	if err != nil || string(patch) == fmt.Sprintf(`{"metadata":{"uid":%q}}`, to.UID) {
		return nil, err
	}
	return patch, nil
}
