package filter

import (
	"errors"
	"fmt"
	"slices"
)

// Type is a kind of filter that a config can name.
type Type struct {
	name    string
	options func() any
	build   func(options any) (Filter, error)
}

// NewType describes a kind of filter. O is a struct whose JSON field names are
// the filter's keys in the config; defaults holds the values of absent keys. A
// field's `doc` tag describes it in the config's schema, and its `enum` tag
// lists the accepted strings, separated by commas.
func NewType[O any](name string, defaults func() O, build func(O) (Filter, error)) Type {
	return Type{
		name: name,
		options: func() any {
			options := new(O)
			if defaults != nil {
				*options = defaults()
			}
			return options
		},
		build: func(options any) (Filter, error) { return build(*options.(*O)) },
	}
}

// Name returns the value of `type` that selects this kind of filter.
func (t Type) Name() string { return t.name }

// Build makes a filter. decode receives a pointer to the options, set to their
// defaults, and fills it as json.Unmarshal would; it may be nil.
func (t Type) Build(decode func(options any) error) (Filter, error) {
	options := t.options()
	if decode != nil {
		if err := decode(options); err != nil {
			return nil, err
		}
	}
	return t.build(options)
}

// Defaults returns a pointer to a fresh copy of the default options.
func (t Type) Defaults() any { return t.options() }

// Registry is the set of filter types that a binary knows.
type Registry struct{ types []Type }

// NewRegistry collects types, whose names must differ.
func NewRegistry(types ...Type) (*Registry, error) {
	r := &Registry{}
	for _, t := range types {
		if t.name == "" {
			return nil, errors.New("a filter type has no name; make it with filter.NewType")
		}
		if _, taken := r.Lookup(t.name); taken {
			return nil, fmt.Errorf("two filter types are named %q", t.name)
		}
		r.types = append(r.types, t)
	}
	return r, nil
}

// Lookup finds a type by name.
func (r *Registry) Lookup(name string) (Type, bool) {
	i := slices.IndexFunc(r.types, func(t Type) bool { return t.name == name })
	if i < 0 {
		return Type{}, false
	}
	return r.types[i], true
}

// Types returns the types in the order in which they were given.
func (r *Registry) Types() []Type { return slices.Clone(r.types) }
