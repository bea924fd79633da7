package deploy

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"

	"edgeproxy.io/edgeproxy/test/rig"
)

func TestDockerfileCopiesWhatTheBuildNeeds(t *testing.T) {
	const module = "edgeproxy.io/edgeproxy/"
	needed := []string{"go.mod", "go.sum", "LICENSE"}
	for path := range strings.FieldsSeq(string(rig.Must(exec.CommandContext(t.Context(), "go", "list", "-deps", module+"cmd/edgeproxy").Output())(t))) {
		if inside, ok := strings.CutPrefix(path, module); ok {
			top, _, _ := strings.Cut(inside, "/")
			needed = append(needed, top)
		}
	}
	var copied []string
	for line := range strings.Lines(read(t, "../../Dockerfile")) {
		if words := strings.Fields(line); len(words) > 2 && words[0] == "COPY" && !strings.HasPrefix(words[1], "--from") {
			copied = append(copied, words[1:len(words)-1]...)
		}
	}
	ignore := strings.Fields(read(t, "../../.dockerignore"))
	for _, path := range slices.Compact(slices.Sorted(slices.Values(needed))) {
		if !slices.Contains(copied, path) || !slices.Contains(ignore, "!"+path) {
			t.Errorf("the Dockerfile must copy %s, and .dockerignore must let it in", path)
		}
	}
}

func TestImageAndChartAgreeOnTheUser(t *testing.T) {
	pod := ofKind[appsv1.Deployment](t, render(t, chart), "Deployment")[0].Spec.Template.Spec.SecurityContext
	if want := fmt.Sprintf("\nUSER %d:%d\n", *pod.RunAsUser, *pod.RunAsGroup); !strings.Contains(read(t, "../../Dockerfile"), want) {
		t.Errorf("the Dockerfile has no line %q", want)
	}
}
