package table

import (
	"cmp"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func events() Printer { return typed(eventRow, eventColumns()...) }

// groupEvents prints events.k8s.io, the same objects under other field names.
func groupEvents() Printer {
	return typed(func(e *eventsv1.Event, now time.Time) []any {
		return eventRow(&corev1.Event{
			ObjectMeta:          e.ObjectMeta,
			InvolvedObject:      e.Regarding,
			Reason:              e.Reason,
			Message:             e.Note,
			Type:                e.Type,
			Source:              e.DeprecatedSource,
			FirstTimestamp:      e.DeprecatedFirstTimestamp,
			LastTimestamp:       e.DeprecatedLastTimestamp,
			Count:               e.DeprecatedCount,
			EventTime:           e.EventTime,
			Series:              (*corev1.EventSeries)(e.Series),
			ReportingController: e.ReportingController,
			ReportingInstance:   e.ReportingInstance,
		}, now)
	}, eventColumns()...)
}

func eventColumns() []definition {
	name := nameColumn()
	name.Priority = 1
	return []definition{
		text("Last Seen", "The time since it last happened."),
		text("Type", "Normal or Warning."),
		text("Reason", "What happened, in a word."),
		text("Object", "What it happened to."),
		wide("Subobject", "The part of the object concerned."),
		wide("Source", "Who reported it."),
		text("Message", "What happened, in full."),
		wide("First Seen", "The time since it first happened."),
		wide("Count", "How often it happened."),
		name,
	}
}

func eventRow(e *corev1.Event, now time.Time) []any {
	first := cmp.Or(e.FirstTimestamp, metav1.Time(e.EventTime))
	last, count := cmp.Or(e.LastTimestamp, first), cmp.Or(e.Count, 1)
	if e.Series != nil {
		last, count = metav1.Time(e.Series.LastObservedTime), e.Series.Count
	}
	object := strings.ToLower(e.InvolvedObject.Kind)
	if e.InvolvedObject.Name != "" {
		object += "/" + e.InvolvedObject.Name
	}
	source := cmp.Or(e.Source.Component, e.ReportingController)
	if host := cmp.Or(e.Source.Host, e.ReportingInstance); host != "" {
		source += ", " + host
	}
	return []any{
		since(last, now), e.Type, e.Reason, object, e.InvolvedObject.FieldPath, source,
		strings.TrimSpace(e.Message), since(first, now), int64(count), e.Name,
	}
}
