package cel

import (
	"testing"

	"github.com/google/cel-go/cel"
	"github.com/google/cel-go/common/types"
)

// BenchmarkBudget shows what the budget adds to ordinary expressions.
func BenchmarkBudget(b *testing.B) {
	env, err := newEnv()
	if err != nil {
		b.Fatal(err)
	}
	in := input{variables: map[string]any{objectVariable: largeObject()}}
	for name, source := range map[string]string{
		"field": "object.?word.orValue('') == 'a'",
		"loop":  "size(object.endpoints.filter(e, e.conditions.ready)) > 0",
	} {
		e, err := compile(env, source, types.BoolType, "bool", defaultCostLimit)
		if err != nil {
			b.Fatal(err)
		}
		checked, _ := env.Compile(source)
		plain, err := env.Program(checked, cel.CostLimit(defaultCostLimit))
		if err != nil {
			b.Fatal(err)
		}
		b.Run(name+"/with", func(b *testing.B) {
			for b.Loop() {
				_, _ = e.eval(in)
			}
		})
		b.Run(name+"/without", func(b *testing.B) {
			for b.Loop() {
				_, _, _ = plain.Eval(in.variables)
			}
		})
	}
}
