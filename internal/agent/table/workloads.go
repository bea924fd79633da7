package table

import (
	"fmt"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/utils/ptr"
)

// workloadColumns puts the columns that all workloads share around their own.
func workloadColumns(own ...definition) []definition {
	return slices.Concat([]definition{nameColumn()}, own, []definition{
		ageColumn(),
		wide("Containers", "The containers of its pods."),
		wide("Images", "The images of those containers."),
		wide("Selector", "The labels of its pods."),
	})
}

func workloadRow(meta metav1.ObjectMeta, pod corev1.PodTemplateSpec, selector *metav1.LabelSelector, now time.Time, own ...any) []any {
	return slices.Concat([]any{meta.Name}, own, []any{
		since(meta.CreationTimestamp, now),
		joined(pod.Spec.Containers, func(c corev1.Container) string { return c.Name }),
		joined(pod.Spec.Containers, func(c corev1.Container) string { return c.Image }),
		metav1.FormatLabelSelector(selector),
	})
}

func deployments() Printer {
	return typed(func(d *appsv1.Deployment, now time.Time) []any {
		return workloadRow(d.ObjectMeta, d.Spec.Template, d.Spec.Selector, now,
			ratio(d.Status.ReadyReplicas, ptr.Deref(d.Spec.Replicas, 1)), int64(d.Status.UpdatedReplicas), int64(d.Status.AvailableReplicas))
	}, workloadColumns(
		text("Ready", "Ready pods, out of those wanted."),
		text("Up-to-date", "Pods of the latest template."),
		text("Available", "Pods that have been ready for long enough."))...)
}

func replicaSets() Printer {
	return typed(func(s *appsv1.ReplicaSet, now time.Time) []any {
		return workloadRow(s.ObjectMeta, s.Spec.Template, s.Spec.Selector, now,
			int64(ptr.Deref(s.Spec.Replicas, 1)), int64(s.Status.Replicas), int64(s.Status.ReadyReplicas))
	}, workloadColumns(
		integer("Desired", "Pods wanted."),
		integer("Current", "Pods that exist."),
		integer("Ready", "Pods that are ready."))...)
}

func daemonSets() Printer {
	return typed(func(s *appsv1.DaemonSet, now time.Time) []any {
		return workloadRow(s.ObjectMeta, s.Spec.Template, s.Spec.Selector, now,
			int64(s.Status.DesiredNumberScheduled), int64(s.Status.CurrentNumberScheduled), int64(s.Status.NumberReady),
			int64(s.Status.UpdatedNumberScheduled), int64(s.Status.NumberAvailable), labels.FormatLabels(s.Spec.Template.Spec.NodeSelector))
	}, workloadColumns(
		integer("Desired", "Nodes that should run its pod."),
		integer("Current", "Nodes that do."),
		integer("Ready", "Nodes where the pod is ready."),
		integer("Up-to-date", "Nodes with the latest template."),
		integer("Available", "Nodes where the pod has been ready for long enough."),
		text("Node Selector", "The labels of its nodes."))...)
}

// statefulSets is the one workload without a Selector column.
func statefulSets() Printer {
	columns := workloadColumns(text("Ready", "Ready pods, out of those wanted."))
	columns = columns[:len(columns)-1]
	return typed(func(s *appsv1.StatefulSet, now time.Time) []any {
		return workloadRow(s.ObjectMeta, s.Spec.Template, nil, now, ratio(s.Status.ReadyReplicas, ptr.Deref(s.Spec.Replicas, 1)))[:len(columns)]
	}, columns...)
}

func jobs() Printer {
	return typed(func(j *batchv1.Job, now time.Time) []any {
		completions := ratio(j.Status.Succeeded, ptr.Deref(j.Spec.Completions, 1))
		if parallel := ptr.Deref(j.Spec.Parallelism, 0); j.Spec.Completions == nil && parallel > 1 {
			completions += fmt.Sprintf(" of %d", parallel)
		}
		took := ""
		if start := j.Status.StartTime; start != nil {
			took = duration.HumanDuration(ptr.Deref(j.Status.CompletionTime, metav1.NewTime(now)).Sub(start.Time))
		}
		return workloadRow(j.ObjectMeta, j.Spec.Template, j.Spec.Selector, now, jobStatus(j), completions, took)
	}, workloadColumns(
		text("Status", "How far the Job has come."),
		text("Completions", "Pods that succeeded, out of those needed."),
		text("Duration", "How long it ran, or has been running."))...)
}

func jobStatus(j *batchv1.Job) string {
	firstTrue := func(types ...batchv1.JobConditionType) (string, bool) {
		for _, t := range types {
			if slices.ContainsFunc(j.Status.Conditions, func(c batchv1.JobCondition) bool { return c.Type == t && c.Status == corev1.ConditionTrue }) {
				return string(t), true
			}
		}
		return "Running", false
	}
	if status, ended := firstTrue(batchv1.JobComplete, batchv1.JobFailed); ended {
		return status
	}
	status, _ := firstTrue(batchv1.JobSuspended, batchv1.JobFailureTarget, batchv1.JobSuccessCriteriaMet)
	return unlessDeleted(j.ObjectMeta, status)
}

func cronJobs() Printer {
	return typed(func(c *batchv1.CronJob, now time.Time) []any {
		suspended, last := unset, none
		if c.Spec.Suspend != nil {
			suspended = map[bool]string{true: "True", false: "False"}[*c.Spec.Suspend]
		}
		if c.Status.LastScheduleTime != nil {
			last = since(*c.Status.LastScheduleTime, now)
		}
		job := c.Spec.JobTemplate.Spec
		return workloadRow(c.ObjectMeta, job.Template, job.Selector, now,
			c.Spec.Schedule, ptr.Deref(c.Spec.TimeZone, none), suspended, int64(len(c.Status.Active)), last)
	}, workloadColumns(
		text("Schedule", "When it runs."),
		text("Timezone", "The schedule's time zone."),
		boolean("Suspend", "Whether new runs are held back."),
		integer("Active", "Jobs that are running."),
		text("Last Schedule", "The time since it last ran."))...)
}

// Scale returns the printer of every scale subresource.
func Scale() Printer {
	return typed(func(s *autoscalingv1.Scale, now time.Time) []any {
		return []any{s.Name, int64(s.Spec.Replicas), int64(s.Status.Replicas), since(s.CreationTimestamp, now)}
	}, nameColumn(), integer("Desired", "Pods wanted."), integer("Available", "Pods that exist."), ageColumn())
}
