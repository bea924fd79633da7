package autonomy

import (
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/tidwall/gjson"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"edgeproxy.io/edgeproxy/pkg/cache"
)

const (
	// On a pod.
	optOutAnnotation = "edgeproxy.io/autonomy"
	optInLabel       = "app-offline.kubeedge.io"
	optInValue       = "autonomy"

	// On a Node. OpenYurt has deprecated the last two, which are booleans.
	durationAnnotation = "node.openyurt.io/autonomy-duration"
	autonomyAnnotation = "node.beta.openyurt.io/autonomy"
	bindingAnnotation  = "apps.openyurt.io/binding"
)

// pod is all that matters of a Pod, so a change that leaves it equal needs no
// work. It is the zero value for one that is absent, unscheduled, finished,
// terminating or a mirror pod.
type pod struct {
	uid            types.UID
	node           string
	rawTolerations string
	record         string
	optOut         string
	optIn          bool
}

// readPod reads the JSON in place, because decoding is too slow for a listener.
func readPod(o *cache.Object) pod {
	if o == nil || o.NodeName() == "" {
		return pod{}
	}
	metadata := gjson.GetBytes(o.JSON(), "metadata")
	annotations := metadata.Get("annotations")
	phase := corev1.PodPhase(gjson.GetBytes(o.JSON(), "status.phase").Str)
	ended := phase == corev1.PodSucceeded || phase == corev1.PodFailed || metadata.Get("deletionTimestamp").Str != ""
	if ended || member(annotations, corev1.MirrorPodAnnotationKey).Exists() {
		return pod{}
	}
	return pod{
		uid: o.UID(), node: o.NodeName(),
		rawTolerations: gjson.GetBytes(o.JSON(), "spec.tolerations").Raw,
		record:         member(annotations, recordAnnotation).Str,
		optOut:         member(annotations, optOutAnnotation).Str,
		optIn:          member(metadata.Get("labels"), optInLabel).Str == optInValue,
	}
}

func member(object gjson.Result, key string) gjson.Result { return object.Get(gjson.Escape(key)) }

func (p pod) tolerationList() (list []corev1.Toleration, _ error) {
	if p.rawTolerations == "" {
		return nil, nil
	}
	if err := json.Unmarshal([]byte(p.rawTolerations), &list); err != nil {
		return nil, fmt.Errorf("cannot read the tolerations: %w", err)
	}
	return list, nil
}

// policy is what a Node and the config ask for the node's pods.
type policy struct {
	exists   bool
	selected bool
	duration seconds
	fault    string // what is wrong with the Node's duration, if anything
	// frozen keeps a mistyped duration from evicting pods: during an outage,
	// those that have been edited stay as they are.
	frozen bool
}

// policyOf takes nil for a Node that does not exist.
func (c *Controller) policyOf(node *cache.Object) policy {
	p := policy{duration: secondsOf(c.Duration)}
	if node == nil {
		return p
	}
	p.exists, p.selected = true, c.NodeSelector.Matches(labels.Set(node.Labels()))
	annotations := gjson.GetBytes(node.JSON(), "metadata.annotations")
	autonomous, duration := member(annotations, autonomyAnnotation).Str, member(annotations, durationAnnotation)
	// The order is OpenYurt's.
	switch {
	case autonomous == "true" || member(annotations, bindingAnnotation).Str == "true":
		p.duration = forever
	case duration.Exists():
		if d, err := time.ParseDuration(duration.Str); err == nil {
			p.duration = secondsOf(d)
		} else {
			p.fault = fmt.Sprintf("the annotation %s is ignored: %q is not a duration such as 90m, or 0 for ever", durationAnnotation, duration.Str)
			p.frozen = len(outageOf(node)) > 0
		}
	case autonomous == "false":
		p.selected = false
	}
	return p
}

// target returns the tolerations that a pod should have in place of its present ones.
func (n policy) target(p pod, present tolerations) tolerations {
	switch {
	case p.optOut == "false":
		return present.restored()
	case !n.exists && !p.optIn:
		return present // the Node may be about to register again
	case !n.selected && !p.optIn:
		return present.restored()
	case n.frozen && len(present.edits) > 0:
		return present
	default:
		return present.lasting(n.duration)
	}
}

// outageOf returns those of the outageTaints that a Node, which may be nil, has.
func outageOf(node *cache.Object) (taints []string) {
	if node == nil {
		return nil
	}
	for _, taint := range gjson.GetBytes(node.JSON(), "spec.taints").Array() {
		key := taint.Get("key").Str
		if taint.Get("effect").Str == string(corev1.TaintEffectNoExecute) && slices.Contains(outageTaints(), key) {
			taints = append(taints, key)
		}
	}
	return taints
}
