package cel

import (
	"fmt"
	"regexp"
	"regexp/syntax"
	"strings"
	"unicode/utf8"

	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"
	"github.com/google/cel-go/interpreter"
)

const (
	// maxPatternSize bounds a regular expression with its repeats written out.
	maxPatternSize = 100_000
	// quickMatch is the product of a pattern's size and a text's up to which a match needs no clock.
	quickMatch = 1 << 20
)

// pattern is a compiled regular expression.
type pattern struct {
	*regexp.Regexp
	size int64
}

func compilePattern(source string) (pattern, error) {
	parsed, err := syntax.Parse(source, syntax.Perl)
	if err != nil {
		return pattern{}, err
	}
	size := sizeOf(parsed)
	if size > maxPatternSize {
		return pattern{}, fmt.Errorf("the regular expression is longer than %d characters with its repeats written out", maxPatternSize)
	}
	compiled, err := regexp.Compile(source)
	return pattern{compiled, size}, err
}

func sizeOf(re *syntax.Regexp) int64 {
	size := int64(1)
	if re.Op == syntax.OpLiteral {
		size = int64(len(re.Rune))
	}
	for _, sub := range re.Sub {
		size += sizeOf(sub)
	}
	return size * int64(max(re.Min, re.Max, 1))
}

// parseBytes is what parsing a pattern counts. A Unicode class is a table of
// hundreds of ranges, and to ignore case the parser visits each character of a range.
func parseBytes(source string) int64 {
	const perByte, perClass, perWideRange = 64, 32 << 10, 512 << 10
	classes := strings.Count(source, `\p`) + strings.Count(source, `\P`)
	wideRanges := 0
	if strings.Contains(source, "(?") {
		for end := range strings.SplitSeq(source, "-") {
			if strings.HasPrefix(end, `\x{`) || end != "" && end[0] >= utf8.RuneSelf {
				wideRanges++
			}
		}
	}
	return perByte*int64(len(source)) + perClass*int64(classes) + perWideRange*int64(wideRanges)
}

// matcher stands in for CEL's matches, which cannot be stopped. It compiles a
// pattern that is a literal once.
func matcher(operand interpreter.InterpretableV2) (func(*budget, []ref.Val) ref.Val, error) {
	var literal pattern
	if constant, ok := operand.(interpreter.InterpretableConst); ok {
		source, _ := constant.Value().(types.String)
		var err error
		if literal, err = compilePattern(string(source)); err != nil {
			return nil, err
		}
	}
	return func(b *budget, args []ref.Val) ref.Val {
		text, isText := args[0].(types.String)
		source, isPattern := args[1].(types.String)
		if !isText || !isPattern {
			return types.NewErr("no such overload: matches")
		}
		if literal.Regexp != nil {
			return literal.match(b, string(text))
		}
		b.use(parseBytes(string(source)))
		computed, err := compilePattern(string(source))
		if err != nil {
			return types.WrapErr(err)
		}
		return computed.match(b, string(text))
	}, nil
}

func (p pattern) match(b *budget, text string) types.Bool {
	if p.size*int64(len(text)) <= quickMatch {
		return types.Bool(p.MatchString(text))
	}
	return types.Bool(p.MatchReader(timedReader{strings.NewReader(text), b}))
}

// timedReader checks the time for each character that a match reads.
type timedReader struct {
	text   *strings.Reader
	budget *budget
}

func (r timedReader) ReadRune() (rune, int, error) {
	r.budget.checkTime()
	return r.text.ReadRune()
}
