package filter

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"edgeproxy.io/edgeproxy/internal/excerpt"
)

// Adviser is a Filter that can say why it leaves alone an object that looks meant
// for it. Only `edgeproxy render` and `edgeproxy explain` ask, so advice costs a
// serving proxy nothing.
type Adviser interface {
	// Advise is called for objects of every resource, not only those in the
	// filter's Spec. It may read what Apply may, and must modify nothing.
	Advise(obj *unstructured.Unstructured, r *Reader) []Advice
}

// Advice is one reason why a filter does not do what an object's author may expect.
type Advice struct {
	// Filter is the name of the step that gave it. The chain sets it.
	Filter  string
	Message string
	// Mistake says that the object or the config needs correcting. Other advice
	// only says how the filter works.
	Mistake bool
}

// Mistakes makes advice of messages.
func Mistakes(messages ...string) []Advice {
	advice := make([]Advice, len(messages))
	for i, message := range messages {
		advice[i] = Advice{Message: message, Mistake: true}
	}
	return advice
}

// Advise asks the filters that run for the request's node about its object. trace
// is that of Run for the same request, and gives each filter the object as it got it.
func (c *Chain) Advise(req Request, trace []StepTrace) []Advice {
	var all []Advice
	obj := req.Object
	for _, s := range c.steps {
		if selected, _ := s.selects(req.Target); selected {
			for _, advice := range s.advise(obj, req.reader(s, obj)) {
				advice.Filter, advice.Message = s.Name, excerpt.Message(advice.Message)
				all = append(all, advice)
			}
		}
		if i := slices.IndexFunc(trace, func(t StepTrace) bool { return t.Name == s.Name }); i >= 0 {
			obj = trace[i].After
		}
		if obj == nil {
			break
		}
	}
	return all
}

// advise turns a filter's panic into advice, and keeps the first few of many pieces.
func (s *step) advise(obj *unstructured.Unstructured, r *Reader) (advice []Advice) {
	const most = 10
	adviser, ok := s.Filter.(Adviser)
	if !ok {
		return nil
	}
	defer func() {
		if p := recover(); p != nil {
			advice = Mistakes(fmt.Sprintf("panic: %v", p))
		}
	}()
	advice = adviser.Advise(obj, r)
	return advice[:min(len(advice), most)]
}
