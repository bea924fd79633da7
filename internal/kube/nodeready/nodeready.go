// Package nodeready reads a Node's Ready condition from its JSON, because decoding is
// too slow for a listener of the cache.
package nodeready

import (
	"github.com/tidwall/gjson"
	corev1 "k8s.io/api/core/v1"
)

// Status returns that of the condition, or "" if the Node has none.
func Status(node []byte) corev1.ConditionStatus {
	return corev1.ConditionStatus(gjson.GetBytes(node, `status.conditions.#(type=="Ready").status`).Str)
}
