package fault

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http/httptrace"
	"slices"
	"strconv"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"edgeproxy.io/edgeproxy/test/fault/check"
	"edgeproxy.io/edgeproxy/test/rig"
)

const (
	requestTimeout = 10 * time.Second
	// journal is the ConfigMap to which every write through an agent adds its
	// counter as a key. Nodes compete for it, so a wrongly translated
	// resourceVersion would overwrite an acknowledged write.
	journal = "journal"
)

func pick[T any](random *rand.Rand, from ...T) T { return from[random.IntN(len(from))] }

func fork(random *rand.Rand) *rand.Rand {
	return rand.New(rand.NewPCG(random.Uint64(), random.Uint64()))
}

// put gives an object a state, as an administrator. The counter is drawn after
// the read on which the write depends, so the cluster orders an object's
// versions as their counters do.
func (f *fleet) put(ctx context.Context, key check.Key, state check.State) error {
	return f.putWith(ctx, key, state, func(*unstructured.Unstructured) {})
}

// putWith is put for an object to which fill adds what the state does not say.
func (f *fleet) putWith(ctx context.Context, key check.Key, state check.State, fill func(*unstructured.Unstructured)) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	client := clientFor(f.cluster.Clients, key.Resource)
	u, err := client.Get(ctx, key.Name, metav1.GetOptions{})
	create := apierrors.IsNotFound(err) && state.Exists
	if create {
		u = newObject(key, state)
	} else if err != nil {
		return err
	}
	if u.GetDeletionTimestamp() != nil {
		// The API server marks a pod, and then removes it. If a kill or a snapshot came
		// between the two, it takes any update for the second step.
		state = check.State{}
	}
	return f.write(key, "", func(counter uint64) check.State {
		if state.Counter = counter; !state.Exists {
			return check.State{Counter: counter}
		}
		setState(u, key.Resource, state)
		fill(u)
		return stateOf(u)
	}, func() (err error) {
		switch {
		case create:
			_, err = client.Create(ctx, u, metav1.CreateOptions{})
		case state.Exists:
			_, err = client.Update(ctx, u, metav1.UpdateOptions{})
		default:
			err = client.Delete(ctx, key.Name, metav1.DeleteOptions{
				GracePeriodSeconds: new(int64(0)), Preconditions: &metav1.Preconditions{ResourceVersion: new(u.GetResourceVersion())},
			})
		}
		return err
	})
}

// appendThrough adds to the journal as the agent has it, under the agent's own
// resourceVersion. It calls sent once the write has left.
func (f *fleet) appendThrough(ctx context.Context, agent *rig.Agent, sent func()) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout/2)
	defer cancel()
	client := clientFor(agent.Clients, check.ConfigMaps)
	list, err := client.List(ctx, metav1.ListOptions{FieldSelector: "metadata.name=" + journal})
	if err != nil || len(list.Items) != 1 {
		return
	}
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{WroteRequest: func(httptrace.WroteRequestInfo) { sent() }})
	u := &list.Items[0]
	// The history has the outcome.
	_ = f.write(check.Key{Resource: check.ConfigMaps, Name: journal}, agent.Node, func(counter uint64) check.State {
		entry := strconv.FormatUint(counter, 10)
		u.SetLabels(map[string]string{counterLabel: entry})
		_ = unstructured.SetNestedField(u.Object, "", "data", entry) // data is a map
		return stateOf(u)
	}, func() error {
		_, err := client.Update(ctx, u, metav1.UpdateOptions{})
		return err
	})
}

// audit records the journal's entries, and empties it. A write that is still on
// its way then meets a conflict.
func (f *fleet) audit(ctx context.Context) error {
	u, err := clientFor(f.cluster.Clients, check.ConfigMaps).Get(ctx, journal, metav1.GetOptions{})
	if err == nil {
		f.with(func(h *check.History) {
			if h.Journal == nil {
				h.Journal = map[uint64]bool{}
			}
			for entry := range dataOf(u) {
				h.Journal[number(entry)] = true
			}
		})
	} else if !apierrors.IsNotFound(err) {
		return err
	}
	return f.put(ctx, check.Key{Resource: check.ConfigMaps, Name: journal}, check.State{Exists: true})
}

// randomChange draws an object and its next state.
func (f *fleet) randomChange(random *rand.Rand) (check.Key, check.State) {
	state := check.State{Exists: random.IntN(7) > 0}
	key := check.Key{Name: fmt.Sprintf("object-%d", random.IntN(4))}
	switch n := random.IntN(20); {
	case n < 8:
		key = check.Key{Resource: check.ConfigMaps, Name: pick(random, "plain", "other", check.StampedPrefix) + "-" + key.Name}
		state.Class, state.Group = pick(random, "", "", "red", "red", "green", check.CloudClass), pick(random, "", "", "", "north", "south")
	case n < 13:
		key.Resource = check.EndpointSlices
		state.Endpoints = slices.DeleteFunc(f.nodes(), func(string) bool { return random.IntN(4) == 0 })
	case n < 14:
		key.Resource, state.Scoped = check.Services, random.IntN(4) > 0
	case n < 16:
		key.Resource, state.Node = check.Pods, pick(random, f.edges...).Node
	case n < 19:
		key.Resource = check.Secrets
	default:
		key = check.Key{Resource: check.Nodes, Name: pick(random, f.edges...).Node}
		state = check.State{Exists: true, Group: pick(random, "north", "north", "south", "")}
	}
	return key, state
}

// churn keeps changing objects, labels and the config, writing through agents,
// renewing their leases and probing them.
// Requests may fail; the history has what they attempted.
func (f *fleet) churn(ctx context.Context, random *rand.Rand) (stop func() error) {
	pacing, cancel := context.WithCancel(ctx)
	var workers sync.WaitGroup
	every := func(period time.Duration, work func(*rand.Rand)) {
		random := fork(random)
		workers.Go(func() {
			for pause(pacing, time.Duration(random.Int64N(int64(2*period)))) {
				work(random)
			}
		})
	}
	every(80*time.Millisecond, func(random *rand.Rand) {
		key, state := f.randomChange(random)
		_ = f.put(ctx, key, state)
	})
	var configErr error
	every(6*time.Second, func(random *rand.Rand) {
		if err := f.setConfig(pick(random, "red", "green", "green", "none")); err != nil {
			configErr = err
		}
	})
	for _, e := range f.edges {
		repeat(pacing, &workers, leasePeriod, e.leaseRenewer(pacing))
		repeat(pacing, &workers, time.Second, func() { e.listStored(pacing) })
		every(700*time.Millisecond, func(*rand.Rand) { f.appendThrough(ctx, e.Agent, func() {}) })
		every(2*time.Second, func(random *rand.Rand) {
			f.probe(pacing, e.Agent, pick(random, check.ConfigMaps, check.ConfigMaps, check.EndpointSlices, check.EndpointSlices, check.Endpoints))
		})
	}
	return func() error {
		cancel()
		workers.Wait()
		return configErr
	}
}
