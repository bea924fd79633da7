package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/record"

	"edgeproxy.io/edgeproxy/test/rig"
)

const (
	queuedEvents  = "edgeproxy_agent_events_queued"
	droppedEvents = "edgeproxy_agent_events_dropped_total"
)

// newRecorder returns a function that reports on a pod with kubelet's own recorder.
func (s *site) newRecorder(e *edge, mediaType string) (report func(reason string)) {
	config := rest.CopyConfig(e.Config)
	config.ContentType = mediaType
	broadcaster := record.NewBroadcaster(record.WithContext(s.Context()))
	broadcaster.StartRecordingToSink(&typedcorev1.EventSinkImpl{Interface: rig.Must(kubernetes.NewForConfig(config))(s).CoreV1().Events("")})
	recorder := broadcaster.NewRecorder(scheme.Scheme, corev1.EventSource{Component: "kubelet", Host: e.Node})
	return func(reason string) {
		recorder.Event(&corev1.ObjectReference{Kind: "Pod", Namespace: s.namespace, Name: "app"}, corev1.EventTypeWarning, reason, "it happened")
	}
}

// awaitEvents waits until the cluster's Events are these, each as REASON=COUNT.
func (s *site) awaitEvents(want ...string) []corev1.Event {
	s.Helper()
	var events []corev1.Event
	rig.Eventually(s, func() error {
		events = rig.Must(cluster.Client.CoreV1().Events(s.namespace).List(s.Context(), metav1.ListOptions{}))(s).Items
		var got []string
		for _, event := range events {
			got = append(got, fmt.Sprintf("%s=%d", event.Reason, event.Count))
		}
		slices.Sort(got)
		return differs("the Events", got, want)
	})
	return events
}

func TestEventsOfAnOutageArriveAfterwards(t *testing.T) {
	s := newSite(t, "")
	e := s.join(nil)
	inJSON, inProtobuf := s.newRecorder(e, runtime.ContentTypeJSON), s.newRecorder(e, runtime.ContentTypeProtobuf)
	app := s.account(e, "app", fullRule("", "events"))
	inProtobuf("Earlier")
	inProtobuf("Expired")
	earlier := s.awaitEvents("Earlier=1", "Expired=1")
	// The recorder sends one at a time, so the agent has had the answer for Expired.
	inProtobuf("Earlier")
	s.awaitEvents("Earlier=2", "Expired=1")

	s.cut(e)
	for _, reason := range []string{"Earlier", "Expired", "Repeated", "Repeated", "Repeated", "Ongoing"} {
		inProtobuf(reason)
	}
	inJSON("InJSON")
	event := func(name, about string) string {
		return fmt.Sprintf(`{"metadata":{"name":%q},"involvedObject":{"kind":"Pod","namespace":%q,"name":"app"}}`, name, about)
	}
	s.send(e.Clients, http.MethodPost, s.core("events"), event("invalid", "elsewhere")).is(http.StatusServiceUnavailable)
	s.send(e.Clients, http.MethodPost, s.core("events?dryRun=All"), event("dry", s.namespace)).is(http.StatusServiceUnavailable)
	s.send(app, http.MethodPost, s.core("events"), event("of-a-pod", s.namespace)).is(http.StatusServiceUnavailable)
	s.awaitMetric(e.Admin, 6, queuedEvents)

	rig.Check(t, e.Stop(t.Context()))
	rig.Check(t, e.Restart(t.Context()))
	s.awaitMetric(e.Admin, 6, queuedEvents)
	expired := earlier[slices.IndexFunc(earlier, func(event corev1.Event) bool { return event.Reason == "Expired" })]
	s.send(cluster.Clients, http.MethodDelete, s.core("events/"+expired.Name), "").is(http.StatusOK)

	s.restore(e)
	inProtobuf("Ongoing")
	s.awaitMetric(e.Admin, 0, queuedEvents)
	s.awaitEvents("Earlier=3", "Expired=2", "InJSON=1", "Ongoing=2", "Repeated=3")
	s.same("refused Events", s.metric(e.Admin, droppedEvents, "reason", "refused"), 1)
	s.same("invalid Events", s.metric(e.Admin, droppedEvents, "reason", "invalid"), 0)
}
