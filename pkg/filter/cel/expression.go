package cel

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/google/cel-go/cel"
	"github.com/google/cel-go/common/ast"
	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"
	"github.com/google/cel-go/ext"
	"github.com/google/cel-go/interpreter"
)

const (
	objectVariable = "object"
	nodeVariable   = "node"
)

func newEnv() (*cel.Env, error) {
	registry, err := types.NewRegistry()
	if err != nil {
		return nil, err
	}
	return cel.NewEnv(
		cel.CustomTypeProvider(nodeProvider{registry}),
		cel.Variable(objectVariable, cel.MapType(cel.StringType, cel.DynType)),
		cel.Variable(nodeVariable, cel.ObjectType(nodeTypeName)),
		cel.OptionalTypes(),
		cel.CrossTypeNumericComparisons(true),
		ext.Strings(), ext.Lists(), ext.Bindings(), ext.TwoVarComprehensions(), ext.Encoders(),
		cel.ASTValidators(cel.ValidateRegexLiterals(), cel.ValidateDurationLiterals(), cel.ValidateTimestampLiterals(), optionalComparisons{}),
		declareInOrder(),
	)
}

// patchInWords describes the type that a patch must have.
const patchInWords = "a list of JSON Patch operations, such as [{'op': 'add', 'path': '/data/a', 'value': 'b'}]"

// couldBe reports whether a value of the checked type may turn out to be a want.
func couldBe(checked, want *types.Type) bool {
	if checked.Kind() == types.DynKind || want.Kind() == types.DynKind {
		return true
	}
	return checked.Kind() == want.Kind() && slices.EqualFunc(checked.Parameters(), want.Parameters(), couldBe)
}

type expression struct {
	source    string
	ast       *ast.AST
	program   cel.Program
	costLimit uint64
}

// compile checks that an expression can yield the type want, which inWords describes.
func compile(env *cel.Env, source string, want *types.Type, inWords string, costLimit uint64) (*expression, error) {
	if strings.TrimSpace(source) == "" {
		return nil, errors.New("the expression is empty; write one or remove the key")
	}
	parsed, issues := env.Parse(source)
	if issues.Err() != nil {
		return nil, compileError(issues)
	}
	if err := checkComplexity(parsed.NativeRep()); err != nil {
		return nil, err
	}
	orderIterations(parsed.NativeRep())
	checked, issues := env.Check(parsed)
	if issues.Err() != nil {
		return nil, compileError(issues)
	}
	e := &expression{source: source, ast: checked.NativeRep(), costLimit: costLimit}
	if got := checked.OutputType(); !couldBe(got, want) {
		return nil, fmt.Errorf("%sthe result has type %s, but must be %s", e.position(e.ast.Expr().ID()), cel.FormatCELType(got), inWords)
	}
	metering, err := meteringOf(env, e.ast)
	if err != nil {
		return nil, err
	}
	if e.program, err = env.Program(checked, cel.CostLimit(costLimit), cel.CustomDecoratorV2(metering.decorate)); err != nil {
		return nil, err
	}
	return e, nil
}

func compileError(issues *cel.Issues) error {
	for _, issue := range issues.Errors() {
		switch {
		case strings.HasPrefix(issue.Message, "undefined field"):
			issue.Message += "; node has name, labels and annotations"
		case strings.Contains(issue.Message, "no matching overload") && strings.Contains(issue.Message, "optional_type"):
			issue.Message += "; " + unwrapHint
		}
	}
	return errors.New(strings.NewReplacer("ERROR: <input>:", "at ", " (in container '')", "").Replace(issues.String()))
}

// position returns "at LINE:COLUMN: " for a part of the expression, if it is known.
func (e *expression) position(id int64) string {
	if at := e.ast.SourceInfo().GetStartLocation(id); at.Line() > 0 {
		return fmt.Sprintf("at %d:%d: ", at.Line(), at.Column()+1)
	}
	return ""
}

// input is what expressions see of one object and node.
type input struct {
	variables map[string]any
	secret    bool
}

// conceal joins what failed to why. Errors reach logs and Events, and a cause
// can quote any value of the object, so a Secret's is left out.
func (in input) conceal(what string, cause error) error {
	if in.secret {
		return fmt.Errorf("%s (the cause could quote the Secret, and is not shown)", what)
	}
	return fmt.Errorf("%s: %w", what, cause)
}

func (e *expression) eval(in input) (ref.Val, error) {
	b := newBudget()
	defer b.release()
	in.variables[budgetVariable] = b
	result, _, err := e.program.Eval(in.variables)
	if err == nil {
		return result, nil
	}
	if cancelled, ok := errors.AsType[interpreter.EvalCancelledError](err); ok {
		if cancelled.Cause == interpreter.CostLimitExceeded {
			return nil, fmt.Errorf("it passed the cost limit of %d; simplify it or raise costLimit", e.costLimit)
		}
		return nil, cancelled
	}
	at := ""
	if failure, ok := result.(*types.Err); ok {
		at = e.position(failure.NodeID())
	}
	// A key that the expression itself spells out gives nothing away.
	if key, ok := strings.CutPrefix(err.Error(), "no such key: "); ok && strings.Contains(e.source, key) {
		return nil, fmt.Errorf("%s%w; guard it with has(), or use .? or [?] with orValue()", at, err)
	}
	if strings.HasPrefix(err.Error(), "no such overload") {
		err = fmt.Errorf("%w; an operand has the wrong type, so convert it with int(), double() or string()", err)
	}
	return nil, in.conceal(at+"it failed", err)
}
