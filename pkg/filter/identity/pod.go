package identity

import (
	"cmp"
	"fmt"
	"path"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	kubepod "edgeproxy.io/edgeproxy/internal/kube/pod"
	"edgeproxy.io/edgeproxy/internal/kube/podidentity"
	"edgeproxy.io/edgeproxy/pkg/filter"
	"edgeproxy.io/edgeproxy/pkg/filter/cow"
)

const volumeName = "edgeproxy-identity-token"

type variable struct{ name, value string }

// pod adds the identity's variables and token to a bound pod.
//
// It ignores the pod's status. kubelet restarts no container for a change to its
// variables or mounts, so a running pod is unharmed, and a container that
// crashes for want of an identity has it at its next start.
func (f *identity) pod(pod *unstructured.Unstructured, r *filter.Reader) filter.Result {
	// kubelet runs a static pod from its file, whatever the mirror says.
	if kubepod.IsMirror(pod) {
		return filter.Keep()
	}
	if cow.String(pod.Object, "metadata", "labels", podidentity.BindingLabel) == "" {
		return filter.Keep() // as for most pods, whose labels then need no copy
	}
	matches := podidentity.Resolve(podidentity.PodOf(pod), source{r}, f.CrossNamespace)
	if len(matches) == 0 {
		return filter.Keep()
	}
	first := matches[0].Identity
	tenant := cmp.Or(cow.String(first.Object, "spec", "tenantID"), f.TenantID)
	variables := slices.DeleteFunc([]variable{
		{f.ClientIDEnv, cow.String(first.Object, "spec", "clientID")},
		{f.TenantIDEnv, tenant},
		{f.AuthorityHostEnv, f.AuthorityHost},
		{f.TokenFileEnv, f.TokenPath},
	}, func(v variable) bool { return v.name == "" || v.value == "" })

	spec := cow.Map(pod.Object, "spec")
	volume, mountPath := freeVolumeName(spec), path.Dir(f.TokenPath)
	var changed, mounted bool
	for _, kind := range []string{"initContainers", "containers"} {
		containers := slices.Clone(cow.List(spec, kind))
		for i, item := range containers {
			c := cow.Map(item)
			if c == nil {
				continue
			}
			if tenant == "" && f.TenantIDEnv != "" && !hasNamed(cow.List(c, "env"), f.TenantIDEnv) {
				r.Warn("IdentityWithoutTenant", fmt.Sprintf("%s is not set, because AzureIdentity %s/%s has no spec.tenantID; set that, or the filter's option tenantID",
					f.TenantIDEnv, first.GetNamespace(), first.GetName()))
			}
			env, mounts := missingEnv(c, variables), missingMount(c, volume, mountPath)
			containers[i] = cow.Append(cow.Append(c, "env", env...), "volumeMounts", mounts...)
			changed = changed || len(env)+len(mounts) > 0
			mounted = mounted || len(mounts) > 0
		}
		if len(containers) > 0 {
			spec = cow.Set(spec, containers, kind)
		}
	}
	if !changed {
		return filter.Keep()
	}
	if mounted {
		spec = cow.Append(spec, "volumes", f.tokenVolume(volume))
	}
	return filter.Replace(cow.Object(cow.Set(pod.Object, spec, "spec")))
}

func missingEnv(container map[string]any, variables []variable) (env []any) {
	for _, v := range variables {
		if !hasNamed(cow.List(container, "env"), v.name) {
			env = append(env, map[string]any{"name": v.name, "value": v.value})
		}
	}
	return env
}

// missingMount returns nothing if the container has its own mount at mountPath.
func missingMount(container map[string]any, volume, mountPath string) []any {
	for _, mount := range cow.List(container, "volumeMounts") {
		if path.Clean(cow.String(mount, "mountPath")) == mountPath {
			return nil
		}
	}
	return []any{map[string]any{"name": volume, "mountPath": mountPath, "readOnly": true}}
}

func freeVolumeName(spec map[string]any) string {
	name := volumeName
	for n := 2; hasNamed(cow.List(spec, "volumes"), name); n++ {
		name = fmt.Sprintf("%s-%d", volumeName, n)
	}
	return name
}

// tokenVolume spells out the API server's defaults, without which kubelet
// refuses the volume.
func (f *identity) tokenVolume(name string) map[string]any {
	token := map[string]any{"audience": f.Audience, "expirationSeconds": f.ExpirationSeconds, "path": path.Base(f.TokenPath)}
	return map[string]any{
		"name":      name,
		"projected": map[string]any{"defaultMode": int64(0o644), "sources": []any{map[string]any{"serviceAccountToken": token}}},
	}
}

func hasNamed(list []any, name string) bool {
	return slices.ContainsFunc(list, func(item any) bool { return cow.String(item, "name") == name })
}
