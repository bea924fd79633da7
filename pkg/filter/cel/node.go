package cel

import (
	"fmt"
	"reflect"

	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"
	"github.com/google/cel-go/common/types/traits"

	"edgeproxy.io/edgeproxy/pkg/filter"
)

const (
	nodeTypeName = "edgeproxy.Node"

	nameField        = "name"
	labelsField      = "labels"
	annotationsField = "annotations"
)

// nodeProvider tells the checker the fields of `node`, so that a wrong one is
// refused at load.
type nodeProvider struct{ *types.Registry }

func (p nodeProvider) FindStructType(name string) (*types.Type, bool) {
	if name == nodeTypeName {
		return types.NewTypeTypeWithParam(types.NewObjectType(nodeTypeName)), true
	}
	return p.Registry.FindStructType(name)
}

func (p nodeProvider) FindStructFieldType(name, field string) (*types.FieldType, bool) {
	switch {
	case name != nodeTypeName:
		return p.Registry.FindStructFieldType(name, field)
	case field == nameField:
		return &types.FieldType{Type: types.StringType}, true
	case field == labelsField, field == annotationsField:
		return &types.FieldType{Type: types.NewMapType(types.StringType, types.StringType)}, true
	default:
		return nil, false
	}
}

// nodeValue is `node`. It reads nothing until the expression does, and then as
// little as will do, since nodes share a result only if they agree on all reads.
type nodeValue struct{ node filter.Node }

func (n nodeValue) Get(field ref.Val) ref.Val {
	switch field {
	case types.String(nameField):
		return types.String(n.node.Name())
	case types.String(labelsField):
		return &lazyMap{one: n.node.Label, all: n.node.Labels}
	case types.String(annotationsField):
		return &lazyMap{one: n.node.Annotation, all: n.node.Annotations}
	default:
		return types.NewErr("no such key: %v", field)
	}
}

func (nodeValue) IsSet(field ref.Val) ref.Val {
	return types.Bool(field == types.String(nameField) || field == types.String(labelsField) || field == types.String(annotationsField))
}

func (nodeValue) Type() ref.Type { return types.NewObjectType(nodeTypeName) }

func (n nodeValue) Value() any { return n }

func (n nodeValue) Equal(other ref.Val) ref.Val { return types.Bool(other == ref.Val(n)) }

func (nodeValue) ConvertToNative(to reflect.Type) (any, error) {
	return nil, fmt.Errorf("node cannot be converted to %s", to)
}

func (nodeValue) ConvertToType(to ref.Type) ref.Val {
	if to == types.TypeType {
		return types.NewObjectType(nodeTypeName)
	}
	return types.NewErr("node cannot be converted to %s", to.TypeName())
}

// lazyMap is the node's labels or annotations. Looking up a key reads that key;
// anything else reads them all.
type lazyMap struct {
	one    func(key string) (string, bool)
	all    func() map[string]string
	loaded traits.Mapper
}

func (m *lazyMap) Find(key ref.Val) (ref.Val, bool) {
	name, ok := key.(types.String)
	if !ok {
		return nil, false
	}
	if m.loaded != nil {
		return m.loaded.Find(key)
	}
	value, ok := m.one(string(name))
	if !ok {
		return nil, false
	}
	return types.String(value), true
}

func (m *lazyMap) Get(key ref.Val) ref.Val {
	if value, ok := m.Find(key); ok {
		return value
	}
	return types.NewErr("no such key: %v", key)
}

func (m *lazyMap) Contains(key ref.Val) ref.Val {
	_, ok := m.Find(key)
	return types.Bool(ok)
}

func (m *lazyMap) whole() traits.Mapper {
	if m.loaded == nil {
		m.loaded = types.NewStringStringMap(types.DefaultTypeAdapter, m.all())
	}
	return m.loaded
}

func (*lazyMap) Type() ref.Type { return types.MapType }

func (m *lazyMap) Value() any { return m.whole().Value() }

func (m *lazyMap) Size() ref.Val { return m.whole().Size() }

func (m *lazyMap) IsZeroValue() bool { return m.Size() == types.IntZero }

func (m *lazyMap) Iterator() traits.Iterator { return m.whole().Iterator() }

func (m *lazyMap) Equal(other ref.Val) ref.Val { return m.whole().Equal(other) }

func (m *lazyMap) ConvertToType(to ref.Type) ref.Val { return m.whole().ConvertToType(to) }

func (m *lazyMap) ConvertToNative(to reflect.Type) (any, error) { return m.whole().ConvertToNative(to) }
