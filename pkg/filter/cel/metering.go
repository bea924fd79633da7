package cel

import (
	"slices"

	"github.com/google/cel-go/cel"
	"github.com/google/cel-go/common/ast"
	"github.com/google/cel-go/common/functions"
	"github.com/google/cel-go/common/operators"
	"github.com/google/cel-go/common/overloads"
	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"
	"github.com/google/cel-go/interpreter"
	"github.com/google/cel-go/parser"
)

// metering makes the steps of one program use the evaluation's budget. Each wrapper
// is of the same kind as its step, so CEL counts the cost as it would without them.
type metering struct {
	// bindings are the functions' code, by overload and by name.
	bindings map[string]*functions.Overload
	// appends are the calls by which macros add to their results.
	appends map[int64]bool
	// wrapped are the look-ups that have a wrapper. CEL offers one again for each of its fields.
	wrapped map[interpreter.Attribute]bool
}

func meteringOf(env *cel.Env, checked *ast.AST) (*metering, error) {
	m := &metering{map[string]*functions.Overload{}, map[int64]bool{}, map[interpreter.Attribute]bool{}}
	for name, function := range env.Functions() {
		if estimateOf(name) == nil {
			continue
		}
		bindings, err := function.Bindings()
		if err != nil {
			return nil, err
		}
		for _, binding := range bindings {
			m.bindings[binding.Operator] = binding
		}
	}
	ast.PostOrderVisit(checked.Expr(), ast.NewExprVisitor(func(e ast.Expr) {
		if call := e.AsCall(); call.FunctionName() == operators.Add && call.Args()[0].AsIdent() == parser.HiddenAccumulatorName {
			m.appends[e.ID()] = true
		}
	}))
	return m, nil
}

func (m *metering) decorate(step interpreter.InterpretableV2) (interpreter.InterpretableV2, error) {
	switch step := step.(type) {
	case interpreter.InterpretableAttribute:
		if !m.wrapped[step.Attr()] {
			m.wrapped[step.Attr()] = true
			return meteredLookup{step}, nil
		}
	case interpreter.InterpretableConstructor:
		return meteredLiteral{step}, nil
	case interpreter.InterpretableCall:
		return m.call(step)
	}
	return step, nil
}

func (m *metering) call(call interpreter.InterpretableCall) (interpreter.InterpretableV2, error) {
	name := call.Function()
	switch estimate := estimateOf(name); {
	case m.appends[call.ID()]: // what it adds is a literal, and has been counted
		return meteredCall{call, false}, nil
	case name == overloads.Matches:
		match, err := matcher(call.Args()[1])
		return costlyCall{call, match}, err
	case name == "distinct":
		return costlyCall{call, distinct}, nil
	case estimate != nil:
		binding := m.bindings[call.OverloadID()]
		if binding == nil { // the overload is chosen at run time
			binding = m.bindings[name]
		}
		return costlyCall{call, func(b *budget, args []ref.Val) ref.Val {
			estimate(b, args)
			return invoke(binding, name, args)
		}}, nil
	default:
		passesOn := []string{inOrder, overloads.TypeConvertDyn, overloads.TypeConvertString, "value"}
		return meteredCall{call, !slices.Contains(passesOn, name)}, nil
	}
}

func invoke(binding *functions.Overload, name string, args []ref.Val) ref.Val {
	switch {
	case binding.OperandTrait != 0 && !args[0].Type().HasTrait(binding.OperandTrait):
		return types.NewErr("no such overload: %s", name)
	case len(args) == 1 && binding.Unary != nil:
		return binding.Unary(args[0])
	case len(args) == 2 && binding.Binary != nil:
		return binding.Binary(args[0], args[1])
	default:
		return binding.Function(args...)
	}
}

// meteredLookup is a variable with its fields and keys, or a choice by ? and :.
type meteredLookup struct {
	interpreter.InterpretableAttribute
}

func (l meteredLookup) Exec(frame *interpreter.ExecutionFrame) ref.Val {
	budgetOf(frame).checkTime()
	return l.InterpretableAttribute.Exec(frame)
}

func (l meteredLookup) Eval(variables interpreter.Activation) ref.Val {
	return l.Exec(interpreter.AsFrame(variables))
}

// Resolve is how has() runs a look-up.
func (l meteredLookup) Resolve(variables interpreter.Activation) (any, error) {
	budgetOf(variables).checkTime()
	return l.InterpretableAttribute.Resolve(variables)
}

// meteredLiteral is a list or a map that the expression spells out.
type meteredLiteral struct {
	interpreter.InterpretableConstructor
}

func (l meteredLiteral) Exec(frame *interpreter.ExecutionFrame) ref.Val {
	result := l.InterpretableConstructor.Exec(frame)
	b := budgetOf(frame)
	b.useValue(result, valueBytes)
	b.checkTime()
	return result
}

func (l meteredLiteral) Eval(variables interpreter.Activation) ref.Val {
	return l.Exec(interpreter.AsFrame(variables))
}

// meteredCall takes time, and builds, in proportion to its operands at most.
type meteredCall struct {
	interpreter.InterpretableCall
	builds bool
}

func (c meteredCall) Exec(frame *interpreter.ExecutionFrame) ref.Val {
	result := c.InterpretableCall.Exec(frame)
	b := budgetOf(frame)
	if c.builds { // the items of a list are those of an operand, so they do not count again
		b.use(length(result) + valueBytes*items(result))
	}
	b.checkTime()
	return result
}

func (c meteredCall) Eval(variables interpreter.Activation) ref.Val {
	return c.Exec(interpreter.AsFrame(variables))
}

// costlyCall evaluates its operands itself, so that run can look at them first.
type costlyCall struct {
	interpreter.InterpretableCall
	run func(b *budget, args []ref.Val) ref.Val
}

func (c costlyCall) Exec(frame *interpreter.ExecutionFrame) ref.Val {
	operands := c.Args()
	args := make([]ref.Val, len(operands))
	for i, operand := range operands {
		if args[i] = operand.Exec(frame); types.IsError(args[i]) {
			return args[i]
		}
	}
	b := budgetOf(frame)
	result := c.run(b, args)
	b.checkTime()
	return types.LabelErrNode(c.ID(), result)
}

func (c costlyCall) Eval(variables interpreter.Activation) ref.Val {
	return c.Exec(interpreter.AsFrame(variables))
}
