package intern

import (
	"fmt"
	"runtime"
	"testing"
)

func TestEqualSlicesAreKeptOnce(t *testing.T) {
	p := NewPool()
	first := p.Bytes([]byte("prefix, and then an object")[8:])
	runtime.GC()
	if second := p.Bytes([]byte("and then an object")); &second[0] != &first[0] || len(second) != len(first) {
		t.Errorf("%q is not the first slice", second)
	}
	for _, other := range []string{"and then", "and then an object too", ""} {
		if got := p.Bytes([]byte(other)); string(got) != other {
			t.Errorf("%q came back as %q", other, got)
		}
	}
}

func TestUnusedSlicesAreForgotten(t *testing.T) {
	p := NewPool()
	used := p.Bytes([]byte("an object that stays in use"))
	for i := range 20 * minSweep {
		p.Bytes(fmt.Appendf(nil, "%100d", i))
		if i%(minSweep/4) == 0 {
			runtime.GC()
		}
	}
	if len(p.entries) > 2*minSweep {
		t.Errorf("%d entries are left", len(p.entries))
	}
	if again := p.Bytes([]byte("an object that stays in use")); &again[0] != &used[0] {
		t.Error("a slice in use was forgotten")
	}
}
