// Package gc deletes the Secrets and ConfigMaps that are labelled as
// collectable, in Gardener's way, once nothing refers to them.
package gc

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
)

const (
	collectable = "resources.gardener.cloud/garbage-collectable-reference=true"

	pageSize       = 250
	requestTimeout = time.Minute
	// maxReferrers bounds a finding, since thousands of pods may share one object.
	maxReferrers = 10
)

// Verdict says whether a labelled object is garbage, or why not.
type Verdict string

// The verdicts. Only Unreferenced objects are ever deleted.
const (
	Unreferenced Verdict = "unreferenced"
	Referenced   Verdict = "referenced"
	Young        Verdict = "young"
	Terminating  Verdict = "terminating"
)

// Finding is what a survey learnt about one labelled object.
type Finding struct {
	Resource  string      `json:"resource"`
	Namespace string      `json:"namespace"`
	Name      string      `json:"name"`
	UID       types.UID   `json:"uid"`
	Created   metav1.Time `json:"created"`
	Verdict   Verdict     `json:"verdict"`
	// Referrers holds the first few of the ReferrerCount objects that refer to it.
	Referrers     []Referrer `json:"referrers,omitempty"`
	ReferrerCount int        `json:"referrerCount"`

	version string
}

// Referrer is an object that keeps another in its namespace.
type Referrer struct {
	Resource string `json:"resource"`
	Name     string `json:"name"`
	Through  string `json:"through"` // a field or annotation
}

type target struct{ resource, namespace, name string }

// Surveyor finds garbage, and changes nothing.
type Surveyor struct {
	discovery  rest.Interface
	metadata   metadata.Interface
	dynamic    dynamic.Interface
	minimumAge time.Duration
	extra      []schema.GroupResource
	log        *slog.Logger
}

// NewSurveyor returns a Surveyor that heeds referrers, each spelt
// plural[.group], besides the built-in ones.
func NewSurveyor(cluster *rest.Config, minimumAge time.Duration, referrers []string, log *slog.Logger) (*Surveyor, error) {
	cluster = rest.CopyConfig(cluster)
	cluster.QPS, cluster.Burst, cluster.RateLimiter, cluster.Timeout = 50, 100, nil, requestTimeout
	s := &Surveyor{minimumAge: minimumAge, log: log}
	for _, referrer := range referrers {
		s.extra = append(s.extra, schema.ParseGroupResource(referrer))
	}
	groups, discoveryErr := discovery.NewDiscoveryClientForConfig(cluster)
	metadataClient, metadataErr := metadata.NewForConfig(cluster)
	dynamicClient, dynamicErr := dynamic.NewForConfig(cluster)
	if err := cmp.Or(discoveryErr, metadataErr, dynamicErr); err != nil {
		return nil, fmt.Errorf("making the clients: %w", err)
	}
	s.discovery, s.metadata, s.dynamic = groups.RESTClient(), metadataClient, dynamicClient
	return s, nil
}

// Survey reads the cluster live and judges every labelled object. It returns
// all findings, sorted, or none: a partial picture would show garbage that is not.
func (s *Surveyor) Survey(ctx context.Context) ([]Finding, error) {
	referrers, err := s.installedReferrers(ctx)
	if err != nil {
		return nil, err
	}
	// Referrers are read last, to be as fresh as can be when the deletes begin.
	labelled := map[target]*Finding{}
	for _, resource := range []string{configMaps, secrets} {
		if err := s.listLabelled(ctx, resource, labelled); err != nil {
			return nil, fmt.Errorf("listing %s: %w", resource, err)
		}
	}
	if len(labelled) > 0 {
		for _, resource := range referrers {
			if err := s.markReferenced(ctx, resource, labelled); err != nil {
				return nil, fmt.Errorf("listing %s: %w", resource.GroupResource(), err)
			}
		}
	}
	findings := make([]Finding, 0, len(labelled))
	for _, finding := range labelled {
		findings = append(findings, *finding)
	}
	slices.SortFunc(findings, func(a, b Finding) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Resource, b.Resource), cmp.Compare(a.Name, b.Name))
	})
	return findings, nil
}

func (s *Surveyor) listLabelled(ctx context.Context, resource string, labelled map[target]*Finding) error {
	client := s.metadata.Resource(corev1.SchemeGroupVersion.WithResource(resource))
	return eachPage(ctx, client.List, collectable, func(page *metav1.PartialObjectMetadataList) {
		for i := range page.Items {
			o := &page.Items[i]
			finding := &Finding{
				Resource: resource, Namespace: o.Namespace, Name: o.Name, UID: o.UID,
				Created: o.CreationTimestamp, Verdict: Unreferenced, version: o.ResourceVersion,
			}
			if o.DeletionTimestamp != nil {
				finding.Verdict = Terminating
			} else if time.Since(o.CreationTimestamp.Time) < s.minimumAge {
				finding.Verdict = Young
			}
			labelled[target{resource, o.Namespace, o.Name}] = finding
		}
	})
}

func (s *Surveyor) markReferenced(ctx context.Context, resource schema.GroupVersionResource, labelled map[target]*Finding) error {
	return s.eachObject(ctx, resource, func(namespace, name string, content map[string]any) {
		through := map[*Finding]string{}
		findReferences("", content, func(ref reference) {
			// The least of several, so that the report does not vary with map order.
			if f := labelled[target{ref.resource, namespace, ref.name}]; f != nil && (through[f] == "" || ref.through < through[f]) {
				through[f] = ref.through
			}
		})
		for f, field := range through {
			if f.Verdict != Terminating {
				f.Verdict = Referenced
			}
			if f.ReferrerCount++; f.ReferrerCount <= maxReferrers {
				f.Referrers = append(f.Referrers, Referrer{resource.GroupResource().String(), name, field})
			}
		}
	})
}
