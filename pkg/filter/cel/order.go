package cel

import (
	"cmp"
	"slices"

	"github.com/google/cel-go/cel"
	"github.com/google/cel-go/common/ast"
	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"
	"github.com/google/cel-go/common/types/traits"
)

// CEL iterates over a map in random order, but a filter must give the same bytes
// on every run and in every replica. So the range of each comprehension is
// passed through a function that fixes the order. Its name cannot be typed.
const inOrder = "@inOrder"

func declareInOrder() cel.EnvOption {
	t := cel.TypeParamType("T")
	return cel.Function(inOrder, cel.Overload("in_order", []*cel.Type{t}, t, cel.UnaryBinding(func(v ref.Val) ref.Val {
		if m, ok := v.(traits.Mapper); ok {
			return orderedMap{m}
		}
		return v
	})))
}

// orderIterations rewrites a parsed expression in place.
func orderIterations(parsed *ast.AST) {
	factory, info, id := ast.NewExprFactory(), parsed.SourceInfo(), ast.MaxID(parsed)
	ast.PostOrderVisit(parsed.Expr(), ast.NewExprVisitor(func(e ast.Expr) {
		if e.Kind() != ast.ComprehensionKind {
			return
		}
		c := e.AsComprehension()
		if c.IterRange().Kind() == ast.ListKind {
			return
		}
		id++
		if offsets, ok := info.GetOffsetRange(c.IterRange().ID()); ok {
			info.SetOffsetRange(id, offsets)
		}
		e.SetKindCase(factory.NewComprehensionTwoVar(e.ID(), factory.NewCall(id, inOrder, c.IterRange()),
			c.IterVar(), c.IterVar2(), c.AccuVar(), c.AccuInit(), c.LoopCondition(), c.LoopStep(), c.Result()))
	}))
}

// orderedMap iterates by ascending key.
type orderedMap struct{ traits.Mapper }

func (m orderedMap) Iterator() traits.Iterator {
	var keys []ref.Val
	for it := m.Mapper.Iterator(); it.HasNext() == types.True; {
		keys = append(keys, it.Next())
	}
	slices.SortFunc(keys, func(a, b ref.Val) int {
		if comparer, ok := a.(traits.Comparer); ok && a.Type() == b.Type() {
			order, _ := comparer.Compare(b).(types.Int)
			return int(order)
		}
		return cmp.Compare(a.Type().TypeName(), b.Type().TypeName())
	})
	return types.NewRefValList(types.DefaultTypeAdapter, keys).Iterator()
}
