package cel

import (
	"math/bits"
	"slices"
	"strings"

	"github.com/google/cel-go/common/operators"
	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"
	"github.com/google/cel-go/common/types/traits"
)

// printedValueBytes is what a value counts when it is printed. A double can have 309 digits.
const printedValueBytes = 256

// estimateOf returns what counts a call before it runs, if the function can do or
// build much more than its operands hold. The operands may be of any type.
// TestEveryFunctionIsAccountedFor fails when CEL gains a function.
func estimateOf(function string) func(b *budget, args []ref.Val) {
	switch function {
	case operators.Add:
		return estimateAdd
	case "cel.@mapInsert": // into the result of a macro
		return func(b *budget, args []ref.Val) { useAll(b, args[1:], valueBytes) }
	case "flatten":
		return func(b *budget, args []ref.Val) { useAll(b, args, valueBytes) }
	case "format", "json.encode":
		return func(b *budget, args []ref.Val) { useAll(b, args, printedValueBytes) }
	case "lists.range":
		return func(b *budget, args []ref.Val) {
			n, _ := args[0].(types.Int)
			b.use(valueBytes * min(max(int64(n), 0), maxData))
		}
	case "sort", "@sortByAssociatedKeys":
		return func(b *budget, args []ref.Val) {
			n := items(args[0])
			b.use(valueBytes * n * int64(bits.Len64(uint64(n))))
		}
	case "indexOf", "lastIndexOf":
		// They try the whole needle at each place, but build nothing.
		const comparisonsPerByte = 8
		return func(b *budget, args []ref.Val) { b.use(length(args[0]) * length(args[1]) / comparisonsPerByte) }
	case "join":
		return func(b *budget, args []ref.Val) {
			b.useValue(args[0], valueBytes)
			b.use(items(args[0]) * length(args[len(args)-1]))
		}
	case "replace":
		return func(b *budget, args []ref.Val) { b.use(length(args[0]) + occurrences(args, 3)*length(args[2])) }
	case "split":
		return func(b *budget, args []ref.Val) { b.use(valueBytes * occurrences(args, 2)) }
	default:
		return nil
	}
}

func useAll(b *budget, values []ref.Val, perValue int64) {
	for _, value := range values {
		b.useValue(value, perValue)
	}
}

func estimateAdd(b *budget, args []ref.Val) {
	// cel.bind takes an empty list for a macro's result, to which + appends in place.
	// It could then be made to hold itself.
	if list, ok := args[0].(traits.MutableLister); ok {
		args[0] = list.ToImmutableList()
	}
	if _, ok := args[0].(traits.Lister); ok {
		useAll(b, args, valueBytes)
		return
	}
	b.use(length(args[0]) + length(args[1]))
}

// occurrences counts the second operand in the first, up to the operand at limitAt if there is one.
func occurrences(args []ref.Val, limitAt int) int64 {
	text, _ := args[0].(types.String)
	part, _ := args[1].(types.String)
	count := int64(strings.Count(string(text), string(part)))
	if len(args) > limitAt {
		if limit, ok := args[limitAt].(types.Int); ok && limit >= 0 {
			return min(count, int64(limit))
		}
	}
	return count
}

// distinct stands in for CEL's own, which cannot be stopped.
func distinct(b *budget, args []ref.Val) ref.Val {
	list, ok := args[0].(traits.Lister)
	if !ok {
		return types.NewErr("no such overload: distinct")
	}
	b.use(items(list) * items(list))
	var unique []ref.Val
	for it := list.Iterator(); it.HasNext() == types.True; {
		b.checkTime()
		item := it.Next()
		if !slices.ContainsFunc(unique, func(other ref.Val) bool { return item.Equal(other) == types.True }) {
			unique = append(unique, item)
		}
	}
	return types.NewRefValList(types.DefaultTypeAdapter, unique)
}
