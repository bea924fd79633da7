package cel

import (
	"github.com/google/cel-go/cel"
	"github.com/google/cel-go/common/ast"
	"github.com/google/cel-go/common/operators"
	"github.com/google/cel-go/common/types"
)

const unwrapHint = "unwrap the optional value with orValue()"

// optionalComparisons refuses to compare an optional value with a plain one. The
// two are never equal, but the checker lets it pass where the plain one is a
// field of the object, and a rule with != would then match everything.
type optionalComparisons struct{}

func (optionalComparisons) Name() string { return "edgeproxy.optional_comparisons" }

func (optionalComparisons) Validate(_ *cel.Env, _ cel.ValidatorConfig, checked *ast.AST, issues *cel.Issues) {
	for _, e := range ast.MatchDescendants(ast.NavigateAST(checked), ast.KindMatcher(ast.CallKind)) {
		operator, operands := e.AsCall().FunctionName(), e.AsCall().Args()
		if operator != operators.Equals && operator != operators.NotEquals && operator != operators.In {
			continue
		}
		left, right := operands[0], operands[1]
		if operator == operators.In && checked.GetType(right.ID()).Kind() == types.ListKind {
			// Only a literal shows what its items are; the first stands for all.
			if list := right.AsList(); list.Size() > 0 && !list.IsOptional(0) {
				right = list.Elements()[0]
			} else {
				continue
			}
		}
		if a, b := wrappingOf(checked, left), wrappingOf(checked, right); a != b && a != unknown && b != unknown {
			issues.ReportErrorAtID(e.ID(), "an optional value never equals a plain one; %s", unwrapHint)
		}
	}
}

type wrapping int

const (
	unknown wrapping = iota
	plain
	optional
)

// wrappingOf looks beyond the checker, for which a look-up in a field of the
// object has the type dyn, even an optional one.
func wrappingOf(checked *ast.AST, e ast.Expr) wrapping {
	switch t, function := checked.GetType(e.ID()), e.AsCall().FunctionName(); {
	case t.TypeName() == types.OptionalType.TypeName(), function == operators.OptIndex:
		return optional
	case t.Kind() != types.DynKind:
		return plain
	case e.Kind() == ast.SelectKind:
		return wrappingOf(checked, e.AsSelect().Operand())
	case function == operators.Index:
		return wrappingOf(checked, e.AsCall().Args()[0])
	default:
		return unknown
	}
}
