package config

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/labels"

	"edgeproxy.io/edgeproxy/internal/inputlimit"
	"edgeproxy.io/edgeproxy/pkg/filter"
	"edgeproxy.io/edgeproxy/pkg/filter/builtin"
)

// stepKeys are the keys that every filter has, beside its type's options.
type stepKeys struct {
	Type         string         `json:"type" doc:"The kind of filter."`
	Name         string         `json:"name" doc:"Names the filter in errors, logs and metrics. The default is its type."`
	NodeSelector string         `json:"nodeSelector" doc:"Limits the filter to the nodes that match a label selector, such as tier=edge."`
	OnError      filter.OnError `json:"onError" enum:"hold,pass" doc:"What becomes of an object on which the filter fails: hold leaves the node with the copy it has, pass skips the filter."`
}

// definition is all that the file says of one filter.
type definition struct {
	keys    stepKeys
	options any // a pointer to the struct of its type
}

// SameFilters reports whether two configs are sure to have the same chain. A filter that
// is not built in may depend on more than its options, such as a file that it reads.
func SameFilters(a, b *Config) bool {
	custom := func(s filter.Step) bool {
		return !slices.ContainsFunc(builtin.Types(), func(t filter.Type) bool { return t.Name() == s.Type })
	}
	return !slices.ContainsFunc(b.Steps, custom) && reflect.DeepEqual(a.definitions, b.definitions)
}

// steps builds the filters in the list n.
func (d *decoder) steps(n *yaml.Node, registry *filter.Registry) []filter.Step {
	if n = resolved(n); isNull(n) {
		return nil
	}
	if n.Kind != yaml.SequenceNode {
		d.addf("filters", "expected a list, found %s; start each filter with `- type: NAME`", describe(n))
		return nil
	}
	if len(n.Content) > inputlimit.MaxFilters {
		d.addf("filters", "there are more than %d filters", inputlimit.MaxFilters)
		return nil
	}
	var steps []filter.Step
	named := map[string]string{}
	for i, item := range n.Content {
		path := d.item("filters", i, item)
		step, ok := d.step(item, path, registry)
		if !ok {
			continue
		}
		if first, taken := named[step.Name]; taken {
			d.addf(path+".name", "%s is named %q too; give each filter a name of its own", first, step.Name)
		}
		named[step.Name] = path
		steps = append(steps, step)
	}
	return steps
}

func (d *decoder) step(n *yaml.Node, path string, registry *filter.Registry) (filter.Step, bool) {
	if n.Kind == yaml.ScalarNode || n.Kind == yaml.SequenceNode {
		d.addf(path, "expected a mapping, found %s; start each filter with `- type: NAME`", describe(n))
		return filter.Step{}, false
	}
	members := d.members(n, path)
	filterType, ok := d.filterType(members, path, registry)
	if !ok {
		return filter.Step{}, false
	}

	keys := stepKeys{OnError: filter.Hold}
	reported := errors.New("the options are wrong")
	built, err := filterType.Build(func(options any) error {
		if !d.fill(members, path, nil, &keys, options) {
			return reported
		}
		d.noteIdentityFilter(filterType, path, options)
		d.definitions = append(d.definitions, definition{keys, options})
		return nil
	})
	step := filter.Step{Name: cmp.Or(keys.Name, filterType.Name()), Filter: built, OnError: keys.OnError, Type: filterType.Name()}
	if err != nil && !errors.Is(err, reported) {
		// An error that starts with an option's key gets that key's line.
		key, _, _ := strings.Cut(err.Error(), ":")
		d.addAt(cmp.Or(d.lines[join(path, key)], d.lines[path]), path, fmt.Sprintf("filter %s: %v", step.Name, err))
	}
	if strings.TrimSpace(keys.NodeSelector) != "" {
		var selectorErr error
		if step.NodeSelector, selectorErr = labels.Parse(keys.NodeSelector); selectorErr != nil {
			d.addf(path+".nodeSelector", "%q is not a label selector such as \"tier=edge,site in (a,b)\": %v", keys.NodeSelector, selectorErr)
		}
	}
	return step, err == nil
}

func (d *decoder) filterType(members []member, path string, registry *filter.Registry) (filter.Type, bool) {
	var names []string
	for _, t := range registry.Types() {
		names = append(names, t.Name())
	}
	n := find(members, "type")
	if n == nil {
		d.addf(path+".type", "missing; %s", accepted("", names))
		return filter.Type{}, false
	}
	name, ok := d.value(n, path+".type", reflect.TypeFor[string](), "").(string)
	if !ok {
		return filter.Type{}, false
	}
	t, ok := registry.Lookup(name)
	if !ok {
		d.addf(path+".type", "unknown filter type %q; %s", name, accepted(name, names))
		return filter.Type{}, false
	}
	if err := checkOptions(t); err != nil {
		d.addf(path+".type", "%v", err)
		return filter.Type{}, false
	}
	return t, true
}

// checkOptions catches mistakes in the Go code of a filter type.
func checkOptions(t filter.Type) error {
	options := reflect.TypeOf(t.Defaults())
	if pointee(options).Kind() != reflect.Struct {
		return fmt.Errorf("the options of filter type %s are not a struct", t.Name())
	}
	common := fieldsOf(reflect.TypeFor[stepKeys]())
	for _, option := range fieldsOf(options) {
		if slices.ContainsFunc(common, func(f field) bool { return strings.EqualFold(f.key, option.key) }) {
			return fmt.Errorf("filter type %s has an option %q, but every filter has that key; rename the option", t.Name(), option.key)
		}
	}
	return nil
}
