// Package strip removes the fields that nodes have no use for, to save bytes on
// the link and memory on the node.
package strip

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"edgeproxy.io/edgeproxy/internal/kube/resourcename"
	"edgeproxy.io/edgeproxy/pkg/filter"
	"edgeproxy.io/edgeproxy/pkg/filter/cow"
)

type options struct {
	Resources         []string `json:"resources" doc:"The resources to strip, as plural[.group]. * is every resource."`
	Fields            []string `json:"fields" doc:"More fields to remove, as JSON Pointers. A segment * is every item of a list or value of a map."`
	KeepManagedFields bool     `json:"keepManagedFields" doc:"Keep metadata.managedFields."`
	KeepLastApplied   bool     `json:"keepLastApplied" doc:"Keep the annotation kubectl.kubernetes.io/last-applied-configuration."`
}

// Type returns the filter type "strip".
func Type() filter.Type {
	return filter.NewType("strip", func() options { return options{Resources: []string{filter.AnyResource}} }, build)
}

type strip struct {
	resources []schema.GroupResource
	fields    *pattern
	// namesBookkeeping says that the option fields removes some of it, and so for good.
	namesBookkeeping bool
}

func build(o options) (filter.Filter, error) {
	resources, err := resourcename.ParseList(o.Resources)
	if err != nil {
		return nil, err
	}
	managedFields, lastApplied := []string{"metadata", "managedFields"}, []string{"metadata", "annotations", corev1.LastAppliedConfigAnnotation}
	s := &strip{resources: resources}
	var paths [][]string
	if !o.KeepManagedFields {
		paths = append(paths, managedFields)
	}
	if !o.KeepLastApplied {
		paths = append(paths, lastApplied)
	}
	for i, pointer := range o.Fields {
		path, err := parsePointer(pointer)
		if err == nil {
			err = checkRemovable(path, resourcename.CoversPods(resources))
		}
		if err != nil {
			return nil, fmt.Errorf("fields[%d] is %q: %w", i, pointer, err)
		}
		paths = append(paths, path)
		s.namesBookkeeping = s.namesBookkeeping || covers(path, managedFields) || covers(path, lastApplied)
	}
	if len(paths) == 0 {
		return nil, errors.New("keepManagedFields and keepLastApplied leave nothing to strip; list some fields, or remove the filter")
	}
	s.fields = compile(paths)
	return s, nil
}

func checkRemovable(path []string, includesPods bool) error {
	for _, needed := range []string{
		"apiVersion", "kind", "metadata.name", "metadata.namespace", "metadata.uid", "metadata.resourceVersion", "metadata.deletionTimestamp",
	} {
		if covers(path, strings.Split(needed, ".")) {
			return fmt.Errorf("that would remove %s, which every client needs; name something narrower", needed)
		}
	}
	if includesPods && covers(path, []string{"spec", "nodeName"}) {
		return errors.New("that would remove a pod's spec.nodeName, by which kubelet finds its pods; name something narrower, or list resources without pods")
	}
	for _, list := range []string{"containers", "initContainers", "ephemeralContainers"} {
		if includesPods && reaches(path, []string{"spec", list}) {
			return fmt.Errorf("that would remove a container or an image from a pod's spec.%s, and so stop it; list resources without pods, or use a cel filter", list)
		}
	}
	return nil
}

// reaches reports whether removing path can remove a list of containers, one of
// them, or its name or image.
func reaches(path, list []string) bool {
	if len(path) <= len(list) {
		return covers(path, list)
	}
	if field := path[len(list)+1:]; len(field) > 0 && !covers(field, []string{"name"}) && !covers(field, []string{"image"}) {
		return false
	}
	item := path[len(list)]
	_, err := strconv.Atoi(item)
	return covers(path[:len(list)], list) && (item == wildcard || err == nil)
}

func (s *strip) Spec() filter.Spec {
	return filter.Spec{Resources: s.resources, Restorable: true, DefersBookkeeping: !s.namesBookkeeping}
}

func (s *strip) Apply(obj *unstructured.Unstructured, r *filter.Reader) (filter.Result, error) {
	content, changed := s.remove(obj, r)
	if !changed {
		return filter.Keep(), nil
	}
	// The API server sends no empty map of annotations either.
	if metadata := cow.Map(content, "metadata"); len(cow.Map(metadata, "annotations")) == 0 && metadata["annotations"] != nil {
		content = cow.Set(content, cow.Delete(metadata, "annotations"), "metadata")
	}
	return filter.Replace(cow.Object(content)), nil
}
