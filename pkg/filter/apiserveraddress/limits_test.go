package apiserveraddress_test

import (
	"fmt"
	"strings"
	"testing"

	"edgeproxy.io/edgeproxy/internal/inputlimit/inputtest"
	"edgeproxy.io/edgeproxy/pkg/filter/filtertest"
)

func TestAKubeconfigThatExpandsIsHeld(t *testing.T) {
	sample := inputtest.YAML()["aliases of a scalar"]
	out := newRig(t, "").Try("n1", filtertest.Object(t, kubeProxy(kubeconfig+"\n"+sample.Text)))
	if !out.Held || !strings.Contains(fmt.Sprint(out.Errors), sample.Cause) {
		t.Errorf("got held: %t, %v", out.Held, out.Errors)
	}
}
