package guard

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"edgeproxy.io/edgeproxy/internal/kube/apirequest"
	"edgeproxy.io/edgeproxy/pkg/filter/cow"
)

// The deprecated labels for which k8s.io/api has no constant.
const (
	labelOSBeta   = "beta.kubernetes.io/os"
	labelArchBeta = "beta.kubernetes.io/arch"
)

// decidesView reports whether a "label" or an "annotation" of a Node can alter what that node sees.
func (r Request) decidesView(field, key string) bool {
	if field == "annotation" {
		return r.Chain.ReadsNodeAnnotation(key)
	}
	isRead := func(label string) bool {
		return r.Chain.ReadsNodeLabel(label) || r.DecidesGroup != nil && r.DecidesGroup(label)
	}
	copied := copiedTo(key)
	return isRead(key) || copied != "" && isRead(copied)
}

// copiedTo returns the label that the cluster's node controllers keep equal to this one, or "".
func copiedTo(label string) string {
	switch label {
	case corev1.LabelFailureDomainBetaZone:
		return corev1.LabelTopologyZone
	case corev1.LabelFailureDomainBetaRegion:
		return corev1.LabelTopologyRegion
	case corev1.LabelInstanceType:
		return corev1.LabelInstanceTypeStable
	case corev1.LabelOSStable:
		return labelOSBeta
	case corev1.LabelArchStable:
		return labelArchBeta
	default:
		return ""
	}
}

// resetByKubelet reports whether kubelet sets a label or an annotation back to what its own flags say.
func resetByKubelet(field, key string) bool {
	if field == "annotation" {
		return key == "volumes.kubernetes.io/controller-managed-attach-detach" || key == "alpha.kubernetes.io/provided-node-ip"
	}
	return slices.Contains([]string{
		corev1.LabelHostname, corev1.LabelWindowsBuild, corev1.LabelOSStable, corev1.LabelArchStable, labelOSBeta, labelArchBeta,
		corev1.LabelTopologyZone, corev1.LabelTopologyRegion, corev1.LabelFailureDomainBetaZone, corev1.LabelFailureDomainBetaRegion,
		corev1.LabelInstanceTypeStable, corev1.LabelInstanceType,
	}, key)
}

// WithoutKubeletsResets returns the body with which the request goes on, and a warning
// if that is not its own. It comes before Guarded.
//
// A starting kubelet resets some of its Node's labels and annotations in a patch of the
// status, and does not register until that succeeds. So those which decide the node's
// view are left out, not refused. What remains is checked like any other patch.
func (r Request) WithoutKubeletsResets() (body []byte, warning string) {
	fromKubelet := r.nodeEditsNode() && r.Verb == "patch" && r.Subresource == "status" && r.patchType() == types.StrategicMergePatchType
	if !fromKubelet || !gjson.GetBytes(r.Body, "metadata").Exists() {
		return r.Body, ""
	}
	patch, err := apirequest.DecodeBody(string(r.patchType()), r.Body)
	if err != nil {
		return r.Body, ""
	}
	var omitted []string
	metadata := cow.Map(patch, "metadata")
	for _, field := range []string{"label", "annotation"} {
		values := cow.Map(metadata, field+"s")
		for _, key := range slices.Sorted(maps.Keys(values)) {
			if !resetByKubelet(field, key) || !r.decidesView(field, key) {
				continue
			}
			omitted = append(omitted, "the "+field+" "+key)
			delete(values, key)
			if len(values) == 0 {
				delete(metadata, field+"s")
			}
		}
	}
	body, err = json.Marshal(patch)
	if len(omitted) == 0 || err != nil {
		return r.Body, ""
	}
	return body, "edgeproxy left out " + strings.Join(omitted, " and ") + ": only an administrator may change what decides this node's view"
}
