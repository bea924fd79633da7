package identitysync

import (
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"edgeproxy.io/edgeproxy/pkg/cache"
)

// The syncer is the podidentity.Source of its own stores.

func (s *syncer) Bindings(namespace, selector string) (found []*unstructured.Unstructured) {
	for _, key := range s.bindingsBySelector.get(selector) {
		if namespace != "" && key.Namespace != namespace {
			continue
		}
		if o := s.bindings.Get(key); o != nil {
			found = append(found, s.Cache.Decode(o))
		}
	}
	return found
}

func (s *syncer) Exceptions(namespace string) (found []*unstructured.Unstructured) {
	for _, o := range s.exceptions.List(cache.Query{Namespace: namespace}) {
		found = append(found, s.Cache.Decode(o))
	}
	return found
}

func (s *syncer) Identity(namespace, name string) *unstructured.Unstructured {
	if o := s.identities.Get(cache.Key{Namespace: namespace, Name: name}); o != nil {
		return s.Cache.Decode(o)
	}
	return nil
}
