package footprint

import (
	"fmt"
	"testing"

	"github.com/prometheus/procfs"
)

func TestProgramShrinksAndStillRuns(t *testing.T) {
	mapped := func() uint64 {
		self, err := procfs.Self()
		if err != nil {
			t.Fatal(err)
		}
		status, err := self.NewStatus()
		if err != nil {
			t.Fatal(err)
		}
		return status.RssFile
	}
	before := mapped()
	releaseProgram()
	if after := mapped(); after >= before {
		t.Errorf("%d bytes of files are mapped, and %d were before", after, before)
	}
	// Type information and method tables are what a wrong release would destroy.
	if got := fmt.Sprintf("%T %v", t, fmt.Errorf("still %s", "here")); got != "*testing.T still here" {
		t.Errorf("got %q", got)
	}
}
