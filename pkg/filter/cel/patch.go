package cel

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"
	"github.com/google/cel-go/common/types/traits"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	kjson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/client-go/kubernetes/scheme"

	"edgeproxy.io/edgeproxy/internal/inputlimit"
	"edgeproxy.io/edgeproxy/internal/wire/canon"
)

// These are the API server's own limits on a JSON Patch.
const (
	maxPatchBytes = 3 << 20
	maxOperations = 10_000
)

// toPatch turns an expression's result into JSON Patch operations.
func toPatch(result ref.Val) (jsonpatch.Patch, error) {
	if _, ok := result.(traits.Lister); !ok {
		return nil, fmt.Errorf("it has type %s, not list", result.Type().TypeName())
	}
	value, err := (&converter{}).toJSON(result)
	if err != nil {
		return nil, err
	}
	operations, _ := value.([]any)
	if len(operations) > maxOperations {
		return nil, fmt.Errorf("it has more than %d operations", maxOperations)
	}
	for i, operation := range operations {
		if err := checkOperation(operation); err != nil {
			return nil, fmt.Errorf("operation %d: %w", i, err)
		}
	}
	data, err := json.Marshal(operations)
	if err != nil {
		return nil, err
	}
	return jsonpatch.DecodePatch(data)
}

// checkOperation refuses what the library would accept or misreport, such as a
// path without its leading slash, whose first word it ignores.
func checkOperation(operation any) error {
	fields, ok := operation.(map[string]any)
	if !ok {
		return errors.New("it is not a map with op and path")
	}
	op, _ := fields["op"].(string)
	if !slices.Contains([]string{"add", "remove", "replace", "move", "copy", "test"}, op) {
		return fmt.Errorf("op is %q; use add, remove, replace, move, copy or test", op)
	}
	pointers := []string{"path"}
	if op == "move" || op == "copy" {
		pointers = append(pointers, "from")
	} else if _, ok := fields["value"]; !ok && op != "remove" {
		return fmt.Errorf("%s needs a value", op)
	}
	for _, key := range pointers {
		if pointer, ok := fields[key].(string); !ok || pointer != "" && !strings.HasPrefix(pointer, "/") {
			return fmt.Errorf("%s must be a JSON Pointer, such as /metadata/labels/example.com~1site", key)
		}
	}
	return nil
}

// converter turns CEL values into JSON values. CEL's own conversion goes through
// doubles, and so spoils large integers.
type converter struct{ bytes int }

func (c *converter) toJSON(v ref.Val) (any, error) {
	c.bytes += len(`"",`)
	switch v := v.(type) {
	case types.String:
		c.bytes += len(v)
	case types.Bytes:
		c.bytes += len(v)
	}
	if c.bytes > maxPatchBytes {
		return nil, fmt.Errorf("it is larger than %d MiB", maxPatchBytes>>20)
	}

	switch v := v.(type) {
	case types.Null:
		return nil, nil
	case types.Bool, types.Int, types.Uint, types.Double, types.String, types.Bytes:
		return v.Value(), nil
	case types.Timestamp, types.Duration:
		return v.ConvertToType(types.StringType).Value(), nil
	case traits.Lister:
		return c.list(v)
	case traits.Mapper:
		return c.object(v)
	case *types.Optional:
		return nil, errors.New("it holds an optional value; unwrap it with orValue()")
	default:
		return nil, fmt.Errorf("it holds a value of type %s, which JSON does not have", v.Type().TypeName())
	}
}

func (c *converter) list(list traits.Lister) (any, error) {
	items := []any{}
	for it := list.Iterator(); it.HasNext() == types.True; {
		item, err := c.toJSON(it.Next())
		if err != nil {
			return nil, err
		}
		items = append(items, item)
	}
	return items, nil
}

func (c *converter) object(m traits.Mapper) (any, error) {
	fields := map[string]any{}
	for it := (orderedMap{m}).Iterator(); it.HasNext() == types.True; {
		key := it.Next()
		name, ok := key.(types.String)
		if !ok {
			return nil, fmt.Errorf("it holds a map with a key of type %s, not string", key.Type().TypeName())
		}
		c.bytes += len(name)
		var err error
		if fields[string(name)], err = c.toJSON(m.Get(key)); err != nil {
			return nil, err
		}
	}
	return fields, nil
}

// applyPatch returns the patched copy, or nil if it equals obj.
func applyPatch(obj *unstructured.Unstructured, operations jsonpatch.Patch, in input) (*unstructured.Unstructured, error) {
	if len(operations) == 0 {
		return nil, nil
	}
	before, err := json.Marshal(obj.Object)
	if err != nil {
		return nil, in.conceal("the object is not JSON", err)
	}
	after, err := operations.ApplyWithOptions(before, &jsonpatch.ApplyOptions{AccumulatedCopySizeLimit: maxPatchBytes})
	if errors.Is(err, jsonpatch.ErrMissing) {
		err = fmt.Errorf("%w; add needs the parent to exist and the other operations the field itself, and a / within a key is written ~1", err)
	}
	if err != nil {
		return nil, in.conceal("it does not apply", err)
	}
	content, err := canon.Unmarshal(after)
	if err != nil || content == nil {
		return nil, errors.New("it leaves something that is not an object")
	}
	if reflect.DeepEqual(content, obj.Object) {
		return nil, nil
	}
	// One object that a client cannot decode would fail that client's whole list.
	if err := decodes(obj, after); err != nil && decodes(obj, before) == nil {
		return nil, in.conceal("it leaves a "+obj.GetKind()+" that clients cannot decode", err)
	}
	return &unstructured.Unstructured{Object: content}, nil
}

// decodes tries data as the Go type of obj's kind or, for a custom kind, as its metadata.
func decodes(obj *unstructured.Unstructured, data []byte) error {
	typed, err := scheme.Scheme.New(obj.GroupVersionKind())
	if err != nil {
		typed = &metav1.PartialObjectMetadata{}
	}
	if err := inputlimit.Object().TypedJSON(data, typed); err != nil {
		return err
	}
	return kjson.Unmarshal(data, typed)
}
