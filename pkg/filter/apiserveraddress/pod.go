package apiserveraddress

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	kubepod "edgeproxy.io/edgeproxy/internal/kube/pod"
	"edgeproxy.io/edgeproxy/pkg/filter"
	"edgeproxy.io/edgeproxy/pkg/filter/cow"
)

const (
	hostEnv = "KUBERNETES_SERVICE_HOST"
	portEnv = "KUBERNETES_SERVICE_PORT"

	anyHost = "*"

	// A pod with this annotation and value keeps its own variables.
	optOutAnnotation = "edgeproxy.io/apiserver-address"
	optOutValue      = "keep"
)

func containerLists() []string {
	return []string{"initContainers", "containers", "ephemeralContainers"}
}

// pod redirects the containers whose env names the API server, which overrides the
// cluster IP that kubelet would give them. They get the agent's own address, since
// some, such as a network plugin, start before any cluster IP works. kubelet
// restarts no container for a change to its variables.
func (f rewriter) pod(pod *unstructured.Unstructured, r *filter.Reader) filter.Result {
	spec, changed := cow.Map(pod.Object, "spec"), false
	for _, list := range containerLists() {
		if !slices.ContainsFunc(cow.List(spec, list), f.redirects) {
			continue
		}
		containers := slices.Clone(cow.List(spec, list))
		for i, c := range containers {
			if f.redirects(c) {
				containers[i] = cow.Set(cow.Map(c), f.env(cow.List(c, "env")), "env")
			}
		}
		spec, changed = cow.Set(spec, containers, list), true
	}
	if !changed || f.exemption(pod) != "" {
		return filter.Keep()
	}
	if value := cow.Get(pod.Object, "metadata", "annotations", optOutAnnotation); value != nil {
		r.Warn("UnknownAPIServerAddress", fmt.Sprintf("the annotation %s is ignored, because its value is %q; use %s", optOutAnnotation, value, optOutValue))
	}
	return filter.Replace(cow.Object(cow.Set(pod.Object, spec, "spec")))
}

// ownHost returns the entry that decides a container's hostEnv, or nil.
func ownHost(container any) map[string]any {
	for _, entry := range slices.Backward(cow.List(container, "env")) {
		if cow.String(entry, "name") == hostEnv {
			return cow.Map(entry)
		}
	}
	return nil
}

func (f rewriter) redirects(container any) bool {
	entry := ownHost(container)
	return entry != nil && slices.ContainsFunc(f.hosts, func(host string) bool {
		return host == anyHost || strings.EqualFold(host, cow.String(entry, "value"))
	})
}

// exemption says why a pod keeps its variables, or returns "".
func (f rewriter) exemption(pod *unstructured.Unstructured) string {
	switch {
	case cow.String(pod.Object, "metadata", "annotations", optOutAnnotation) == optOutValue:
		return "of its annotation " + optOutAnnotation
	case kubepod.IsMirror(pod):
		return "kubelet runs a static pod from its file"
	case f.agent.Addr().IsLoopback() && cow.Get(pod.Object, "spec", "hostNetwork") != true:
		return "it has a network of its own, from which it cannot reach " + f.agent.String()
	case lacksToken(cow.Map(pod.Object, "spec")):
		return "it mounts no service-account token, so it may be another cluster's client"
	default:
		return ""
	}
}

func lacksToken(spec map[string]any) bool {
	projectsToken := slices.ContainsFunc(cow.List(spec, "volumes"), func(volume any) bool {
		return slices.ContainsFunc(cow.List(volume, "projected", "sources"), func(source any) bool { return cow.Map(source, "serviceAccountToken") != nil })
	})
	return spec["automountServiceAccountToken"] == false && !projectsToken
}

// env replaces each variable in its place, because later ones can refer to it.
func (f rewriter) env(entries []any) []any {
	host, port, url := f.agent.Addr().String(), strconv.Itoa(int(f.agent.Port())), "tcp://"+f.agent.String()
	values := map[string]string{
		hostEnv: host, "KUBERNETES_PORT_443_TCP_ADDR": host,
		portEnv: port, "KUBERNETES_SERVICE_PORT_HTTPS": port, "KUBERNETES_PORT_443_TCP_PORT": port,
		"KUBERNETES_PORT": url, "KUBERNETES_PORT_443_TCP": url,
	}
	hasPort := slices.ContainsFunc(entries, func(entry any) bool { return cow.String(entry, "name") == portEnv })
	var env []any
	for _, entry := range entries {
		name := cow.String(entry, "name")
		if value, ok := values[name]; ok {
			entry = map[string]any{"name": name, "value": value}
		}
		env = append(env, entry)
		if name == hostEnv && !hasPort { // kubelet would give it the Service's port
			env, hasPort = append(env, map[string]any{"name": portEnv, "value": port}), true
		}
	}
	return env
}
