package cel

import (
	"errors"
	"fmt"
	"maps"
	"regexp/syntax"
	"strings"

	"github.com/google/cel-go/common/ast"
	"github.com/google/cel-go/common/overloads"
	"github.com/google/cel-go/common/types"
)

// CEL's checker takes time by the square of an expression's operations, and by
// the size of its types, which each {x: x} can double.
const (
	maxCheckedOperations = 2000
	maxTypeSize          = 200
)

// checkComplexity refuses a parsed expression that would keep the checker busy.
func checkComplexity(parsed *ast.AST) error {
	var c complexity
	c.typeSize(parsed.Expr(), map[string]int{})
	switch {
	case c.operations > maxCheckedOperations:
		return fmt.Errorf("the expression has more than %d operators and calls; split the rule", maxCheckedOperations)
	case c.largestType > maxTypeSize:
		return fmt.Errorf("the expression nests lists and maps into a type of more than %d parts; simplify it", maxTypeSize)
	case c.patternBytes > maxData || c.patternSize > maxPatternSize:
		return errors.New("the expression's regular expressions are too large; simplify them")
	default:
		return nil
	}
}

type complexity struct {
	operations, largestType   int
	patternBytes, patternSize int64 // of all the literal patterns, which are compiled at load
}

func (c *complexity) addPattern(operand ast.Expr) {
	source, _ := operand.AsLiteral().(types.String)
	if c.patternBytes += parseBytes(string(source)); c.patternBytes > maxData {
		return
	}
	// The checker reports a fault, with its position.
	if parsed, err := syntax.Parse(string(source), syntax.Perl); err == nil {
		c.patternSize += sizeOf(parsed)
	}
}

// typeSize returns the most parts that the type of e can have, given those of the variables.
func (c *complexity) typeSize(e ast.Expr, variables map[string]int) (size int) {
	largest := func(parts ...ast.Expr) (size int) {
		for _, part := range parts {
			size = max(size, c.typeSize(part, variables))
		}
		return size
	}
	switch e.Kind() {
	case ast.IdentKind:
		size = variables[e.AsIdent()]
	case ast.SelectKind:
		size = largest(e.AsSelect().Operand())
	case ast.CallKind:
		call := e.AsCall()
		c.operations++
		if call.FunctionName() == overloads.Matches {
			for _, operand := range call.Args() {
				c.addPattern(operand)
			}
		}
		if size = largest(call.Args()...); call.IsMemberFunction() {
			size = max(size, largest(call.Target()))
		}
		if wraps := call.FunctionName() == "type" || strings.HasPrefix(call.FunctionName(), "of"); wraps {
			size++
		}
	case ast.ListKind:
		size = 1 + largest(e.AsList().Elements()...)
	case ast.MapKind:
		copies := 1
		for _, entry := range e.AsMap().Entries() {
			key := entry.AsMapEntry().Key()
			if size = max(size, largest(key, entry.AsMapEntry().Value())); key.Kind() != ast.LiteralKind {
				copies = 2
			}
		}
		size = 1 + copies*size
	case ast.StructKind:
		for _, field := range e.AsStruct().Fields() {
			largest(field.AsStructField().Value())
		}
	case ast.ComprehensionKind:
		loop, inner := e.AsComprehension(), maps.Clone(variables)
		item, result := largest(loop.IterRange()), largest(loop.AccuInit())
		inner[loop.IterVar()], inner[loop.IterVar2()], inner[loop.AccuVar()] = item, item, result
		inner[loop.AccuVar()] = max(result, c.typeSize(loop.LoopCondition(), inner), c.typeSize(loop.LoopStep(), inner))
		size = c.typeSize(loop.Result(), inner)
	}
	// The type of [] or {} is left open, as that of a call is.
	if empty := e.Kind() == ast.ListKind && e.AsList().Size() == 0 || e.Kind() == ast.MapKind && e.AsMap().Size() == 0; empty {
		c.operations++
	}
	c.largestType = max(c.largestType, size)
	return min(size, maxTypeSize+1)
}
