package cel

import (
	"slices"

	"github.com/google/cel-go/common/ast"
	"github.com/google/cel-go/common/operators"
	"github.com/google/cel-go/common/types"

	"edgeproxy.io/edgeproxy/pkg/filter"
)

// declareNodeKeys adds to spec the node labels and annotations that a checked
// expression can read. Wherever it cannot tell, it declares all.
func declareNodeKeys(spec *filter.Spec, checked *ast.AST) {
	declare := func(keys *[]string, key string) {
		if !slices.Contains(*keys, key) {
			*keys = append(*keys, key)
		}
	}
	for _, ident := range ast.MatchDescendants(ast.NavigateAST(checked), ast.KindMatcher(ast.IdentKind)) {
		// A variable of a macro may be called node too, and hides ours unless a dot leads.
		if name := ident.AsIdent(); name != nodeVariable && name != "."+nodeVariable || ident.Type().TypeName() != nodeTypeName {
			continue
		}
		field, selection := keyAppliedTo(ident)
		switch {
		case field == filter.AnyKey:
			declare(&spec.NodeLabels, filter.AnyKey)
			declare(&spec.NodeAnnotations, filter.AnyKey)
		case selection.Kind() == ast.SelectKind && selection.AsSelect().IsTestOnly():
		case field == labelsField:
			key, _ := keyAppliedTo(selection)
			declare(&spec.NodeLabels, key)
		case field == annotationsField:
			key, _ := keyAppliedTo(selection)
			declare(&spec.NodeAnnotations, key)
		}
	}
}

// keyAppliedTo returns the constant key that is looked up in e, with the
// expression that does so, or filter.AnyKey if e is used in any other way.
func keyAppliedTo(e ast.NavigableExpr) (string, ast.NavigableExpr) {
	parent, ok := e.Parent()
	if !ok {
		return filter.AnyKey, nil
	}
	if parent.Kind() == ast.SelectKind {
		return parent.AsSelect().FieldName(), parent
	}
	// What is not a call has no function name.
	var container, key ast.Expr
	switch args := parent.AsCall().Args(); parent.AsCall().FunctionName() {
	case operators.Index, operators.OptIndex, operators.OptSelect:
		container, key = args[0], args[1]
	case operators.In:
		container, key = args[1], args[0]
	default:
		return filter.AnyKey, nil
	}
	if constant, ok := key.AsLiteral().(types.String); ok && container.ID() == e.ID() {
		return string(constant), parent
	}
	return filter.AnyKey, nil
}
