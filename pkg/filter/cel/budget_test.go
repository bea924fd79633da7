package cel

import (
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/cel-go/cel"
	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"
)

const (
	dataLimit = "limit of 32 MiB"
	timeLimit = "time limit of 1s"
	// noCostLimit leaves an expression to its budget alone.
	noCostLimit = 1 << 60
)

// largeObject has as much of each kind as a cluster stores.
func largeObject() map[string]any {
	endpoints := make([]any, 1000)
	for i := range endpoints {
		endpoints[i] = map[string]any{
			"addresses": []any{fmt.Sprintf("10.0.%d.%d", i/250, i%250)}, "nodeName": fmt.Sprint("node-", i),
			"conditions": map[string]any{"ready": true, "serving": true, "terminating": false},
			"targetRef":  map[string]any{"kind": "Pod", "namespace": "default", "name": fmt.Sprint("web-", i), "uid": strings.Repeat("u", 36)},
		}
	}
	return map[string]any{"text": strings.Repeat("a", 1<<20), "word": "a,b", "endpoints": endpoints}
}

func evaluate(t testing.TB, source string, costLimit uint64, object map[string]any) (ref.Val, error) {
	t.Helper()
	env, err := newEnv()
	if err != nil {
		t.Fatal(err)
	}
	e, err := compile(env, source, types.DynType, "", costLimit)
	if err != nil {
		return nil, err
	}
	return e.eval(input{variables: map[string]any{objectVariable: object}})
}

// doubled applies step to x, which starts as first, so many times, and then gives result.
func doubled(first, step string, times int, result string) string {
	return "cel.bind(x, dyn(" + first + "), " + strings.Repeat("cel.bind(x, dyn("+step+"), ", times) + result + strings.Repeat(")", times+1)
}

func TestNoExpressionOutrunsItsBudget(t *testing.T) {
	object := largeObject()
	for _, c := range []struct{ source, want string }{
		{"size(lists.range(90000).distinct()) > 0", dataLimit},
		{"lists.range(1000000).reverse().sort()", dataLimit},
		{"lists.range(9223372036854775807)", dataLimit},
		{doubled("[1]", "[x, x]", 50, "x == x"), dataLimit},
		{doubled("[1]", "[x, x]", 50, "x.flatten(50)"), dataLimit},
		{doubled("[1]", "[x, x]", 50, "[?x]"), dataLimit},
		{doubled("[1]", "x + x", 50, "2 in x"), dataLimit},
		{doubled("[1]", "[0, 1].map(i, x)", 40, "'%s'.format([x])"), dataLimit},
		{doubled("1", "{'a': x, 'b': x}", 50, "json.encode(x)"), dataLimit},
		{doubled("1", "{'a': 1, 'b': 2}.transformMap(k, v, x)", 40, "x == x"), dataLimit},
		{doubled("1", "[optional.of(x), optional.of(x)]", 40, "x == x"), dataLimit},
		{doubled("object.word", "x + x", 50, "x"), dataLimit},
		{doubled("object.word", "strings.quote(x)", 50, "x"), dataLimit},
		{doubled("object.text", "base64.encode(bytes(x))", 40, "x"), dataLimit},
		{"object.text.replace('', object.text)", dataLimit},
		{"object.text.split('').size() + object.text.split('').size()", dataLimit},
		{"object.endpoints.map(e, e.nodeName).join(object.text)", dataLimit},
		{"object.endpoints.map(e, object.text).join()", dataLimit},
		{"'%s'.format([lists.range(900000)])", dataLimit},
		{"object.text.indexOf(object.text.substring(500000) + 'b')", dataLimit},
		{"object.text.lastIndexOf(object.text.substring(500000) + 'b')", dataLimit},
		{"object.word.matches(object.text)", dataLimit},
		{`object.word.matches('(?i)' + lists.range(1000).map(i, r'[B-\x{1e942}]').join())`, dataLimit},
		{"object.word.matches(lists.range(2000).map(i, 'a{1000}').join())", "with its repeats written out"},
		{"object.text.matches('(a?){1000}b')", timeLimit},
		{"object.endpoints.all(a, object.endpoints.all(b, object.endpoints == object.endpoints))", timeLimit},
		{"lists.range(900000).filter(i, false) == [] || true", timeLimit},
		{"cel.bind(x, lists.range(300000), " + strings.Repeat("x == x && ", 900) + "true)", timeLimit},
		{strings.Repeat("1 == 1 && ", 9000) + "true", "more than 2000 operators"},
		{`'a'.matches(r'(?i)` + strings.Repeat(`[B-\x{1e942}]`, 1000) + `')`, "regular expressions are too large"},
		{`'a'.matches('` + strings.Repeat(`a{1000}`, 3000) + `')`, "regular expressions are too large"},
		{"[1]" + strings.Repeat(".map(x, {x: x})", 40), "more than 200 parts"},
		{"[1]" + strings.Repeat(".map(x, [{x: []}, {[]: x}][0])", 40), "more than 200 parts"},
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		began := time.Now()
		_, err := evaluate(t, c.source, noCostLimit, object)
		runtime.ReadMemStats(&after)
		allocated := (after.TotalAlloc - before.TotalAlloc) >> 20
		t.Logf("%v, %d MiB: %.70s", time.Since(began).Round(time.Millisecond), allocated, c.source)
		// A slow machine may run out of time first.
		if err == nil || !strings.Contains(err.Error(), c.want) && !strings.Contains(err.Error(), timeLimit) {
			t.Errorf("%.100s: got %v, want %q", c.source, err, c.want)
		}
		if c.want == dataLimit && allocated > 512 {
			t.Errorf("%.100s: it allocated %d MiB", c.source, allocated)
		}
	}
}

func TestOrdinaryExpressionsKeepTheirResultsAndCosts(t *testing.T) {
	env, err := newEnv()
	if err != nil {
		t.Fatal(err)
	}
	variables := map[string]any{objectVariable: largeObject(), budgetVariable: &budget{began: time.Now(), nextCheck: time.Hour}}
	for _, source := range []string{
		"object.endpoints.filter(e, e.conditions.ready && has(e.targetRef.uid)).map(e, e.nodeName).sort()[0]",
		"object.endpoints.transformList(i, e, {'op': 'remove', 'path': '/endpoints/' + string(i)}).reverse()",
		"object.endpoints.transformMapEntry(i, e, {e.nodeName: e}).size()",
		"object.endpoints.sortBy(e, e.addresses[0]).slice(0, 3) + object.endpoints",
		"object.endpoints.distinct().size() + [1, 1.0, 1u, 2].distinct().size() + [].distinct().size()",
		"object.endpoints.map(e, e.addresses).flatten().join(',').split(',', 5)",
		"object.endpoints.exists(e, e.nodeName.matches('^' + object.word + '$')) ? object.word : object.?absent.orValue('x')",
		"[object.text.matches('^a+$'), object.text.matches('b'), matches(object.word, '^a,')]",
		"[object.text.replace('a', 'bb').size(), object.text.indexOf('needle'), object.word.lastIndexOf(',', 2)]",
		"object.text.replace('a', object.text, 1).size()",
		"'%s and %d'.format([object.word, 1]) + json.encode(object.endpoints)",
		"[1 + 2, 1.5 + 1.0, b'a' + b'b', timestamp(0) + duration('1s'), object.endpoints[0][?'nodeName']]",
		"object.word + 1", "object.endpoints[0] + 1", "object.word.sort()", "object.word.distinct()", "object.absent.join()",
		"object.endpoints.matches('a')", "object.word.matches(object.word + '(')", "lists.range(-1)", "object.endpoints.split(',')",
	} {
		checked, issues := env.Compile(source)
		if issues.Err() != nil {
			t.Fatal(issues.Err())
		}
		metering, err := meteringOf(env, checked.NativeRep())
		if err != nil {
			t.Fatal(err)
		}
		run := func(options ...cel.ProgramOption) (ref.Val, uint64) {
			program, err := env.Program(checked, append(options, cel.CostLimit(noCostLimit))...)
			if err != nil {
				t.Fatal(err)
			}
			variables[budgetVariable].(*budget).data = 0
			result, details, err := program.Eval(variables)
			if result == nil {
				return types.WrapErr(err), 0
			}
			return result, *details.ActualCost()
		}
		want, wantCost := run()
		got, gotCost := run(cel.CustomDecoratorV2(metering.decorate))
		bothFail := types.IsError(got) && types.IsError(want)
		if !bothFail && (got.Equal(want) != types.True || gotCost != wantCost) {
			t.Errorf("%s\n got %.100v at a cost of %d\nwant %.100v at a cost of %d", source, got, gotCost, want, wantCost)
		}
	}
}

func TestABoundEmptyListStaysEmpty(t *testing.T) {
	// Otherwise it holds itself, and the comparison overflows the stack.
	result, err := evaluate(t, "cel.bind(x, [], size(dyn(x) + [x]) == 1 && x == x && size(x) == 0)", defaultCostLimit, nil)
	if result != types.True {
		t.Errorf("got %v, %v", result, err)
	}
}

func TestWaitingUsesNoTime(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only on Linux is the time that of the thread")
	}
	b := newBudget()
	defer b.release()
	for time.Since(b.began) < maxTime+maxTime/5 {
		time.Sleep(clockInterval) // as a thread does that others keep from the processor
		b.checkTime()
	}
	if !b.onThread {
		t.Error("the clock was never read")
	}
}

// A new function must get an estimate, unless it takes time and builds in proportion to its operands.
func TestEveryFunctionIsAccountedFor(t *testing.T) {
	env, err := newEnv()
	if err != nil {
		t.Fatal(err)
	}
	known := strings.Fields(`
		!_ -_ @in _in_ in @inOrder @not_strictly_false __not_strictly_false__ cel.@block
		_!=_ _%_ _&&_ _*_ _-_ _/_ _<=_ _<_ _==_ _>=_ _>_ _?._ _?_:_ _[?_] _[_] _||_
		bool bytes double duration dyn int string timestamp type uint size
		base64.decode base64.encode charAt contains endsWith lowerAscii startsWith strings.quote substring trim upperAscii
		first last reverse slice distinct matches
		getDate getDayOfMonth getDayOfWeek getDayOfYear getFullYear getHours getMilliseconds getMinutes getMonth getSeconds
		hasValue optional.none optional.of optional.ofNonZeroValue optional.unwrap or orValue unwrapOpt value`)
	for _, name := range slices.Sorted(maps.Keys(env.Functions())) {
		if estimateOf(name) == nil && !slices.Contains(known, name) {
			t.Errorf("nothing says what %s can cost", name)
		}
	}
}
