package api

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"edgeproxy.io/edgeproxy/internal/wire/bookkeeping"
)

// kubectl's client-side apply gets an object, and patches it by the record in its
// last-applied annotation. Without the record it would leave the fields that it
// should remove, and overwrite the only note of them. This file makes that fail.

const (
	commandHeader = "Kubectl-Command"
	// rememberedGets is more than one kubectl has between a get and its patch.
	rememberedGets = 1024

	whyWithheld = "its last-applied annotation could quote what a filter hides from this node, and kubectl needs it; " +
		"use --server-side, or the API server"
)

// kubectlGet names one run's get of one object. A run keeps to one connection.
type kubectlGet struct{ remoteAddr, path string }

// record is what a get showed of the last-applied annotation.
type record int

const (
	noGet          record = iota
	gotRecord             // or that there is none
	unknownRecord         // the store answered, and its copies are stripped
	withheldRecord        // see bookkeeping.Fields
)

// program returns the start of the User-Agent, which is the name of a Go client's binary.
func (q *request) program() string {
	name, _, _ := strings.Cut(q.r.UserAgent(), "/")
	return strings.ToLower(name)
}

func (q *request) fromKubectl() bool {
	return q.r.Header.Get(commandHeader) != "" || strings.HasPrefix(q.program(), "kubectl")
}

func (q *request) fromHelm() bool { return q.program() == "helm" }

// kubectlApplies reports whether kubectl says that it runs apply or diff.
func (q *request) kubectlApplies() bool {
	words := strings.Fields(q.r.Header.Get(commandHeader))
	return len(words) > 1 && (words[1] == "apply" || words[1] == "diff")
}

// comparesWithManifests reports whether the client would take any addition to an object for a change.
func (q *request) comparesWithManifests() bool {
	return q.fromHelm() || q.kubectlApplies() || q.fromKubectl() && q.r.Header.Get(commandHeader) == ""
}

// mayPrune reports whether a list may be that of --prune, which passes over objects
// without the annotation. Such a list must be live.
func (q *request) mayPrune() bool {
	if q.info.Verb != "list" || !q.fromKubectl() {
		return false
	}
	if q.r.Header.Get(commandHeader) != "" {
		return q.kubectlApplies()
	}
	// With that header turned off, it differs from kubectl get in asking for no pages.
	return !q.info.Query.Has("limit") && !q.info.Query.Has("resourceVersion") && q.format.as.Empty() && !q.Uplink.Silent()
}

// checkPrune refuses a list in which kubectl would pass over an object that it should see.
func (q *request) checkPrune() error {
	if q.info.Verb != "list" {
		return nil
	}
	for _, key := range slices.Sorted(maps.Keys(q.bookkeeping)) {
		if q.bookkeeping[key].Withheld {
			return apierrors.NewForbidden(q.info.GR(), "", fmt.Errorf("edgeproxy refuses this list, for %s: %s", strings.TrimPrefix(key, "/"), whyWithheld))
		}
	}
	return nil
}

// noteGet remembers what kubectl was shown of an object.
func (q *request) noteGet(object []byte) {
	if q.info.Verb != "get" || q.info.Subresource != "" || !q.fromKubectl() {
		return
	}
	shown := gotRecord
	switch {
	case q.bookkeeping[bookkeeping.Key(q.info.Namespace, q.info.Name)].Withheld:
		shown = withheldRecord
	case !q.answeredLive && !gjson.GetBytes(object, "metadata.annotations."+gjson.Escape(corev1.LastAppliedConfigAnnotation)).Exists():
		shown = unknownRecord
	}
	q.kubectlGets.Add(kubectlGet{q.r.RemoteAddr, q.info.ObjectPath()}, shown)
}

func (q *request) lastGet() record {
	shown, _ := q.kubectlGets.Get(kubectlGet{q.r.RemoteAddr, q.info.ObjectPath()})
	return shown
}

// checkApply refuses a patch that replaces a record which its author has not seen.
// After a 409 kubectl gets the object again.
func (q *request) checkApply(body []byte) error {
	if q.info.Verb != "patch" || !namesLastApplied(body) {
		return nil
	}
	switch q.lastGet() {
	case withheldRecord:
		return apierrors.NewForbidden(q.info.GR(), q.info.Name, errors.New("edgeproxy refuses this write: "+whyWithheld))
	case unknownRecord:
		return apierrors.NewConflict(q.info.GR(), q.info.Name, errors.New("it was read from the node's store, without its last-applied annotation; try again"))
	default:
		return nil
	}
}
