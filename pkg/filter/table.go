package filter

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"
)

// NoLabel is the key of a Table's row for the nodes that lack the label. No label
// has this value.
const NoLabel = separator

// Table is a summary of other objects that many runs of a filter share. The proxy
// computes it once, and again when something that it read changes. Results are
// outdated only if its rows then differ.
//
// The value identifies the table: it must be comparable, and hold all of the
// parameters of Rows.
type Table interface {
	// Rows is bound by Apply's contract. Its Reader has no target node and no
	// resource, and drops warnings. An empty row is the same as none.
	Rows(r *Reader) map[string]string
	// String says what the table is about, for people.
	String() string
}

// Table reads all the rows of a table, which must not be modified.
func (r *Reader) Table(source Table) map[string]string {
	t := r.table(source)
	r.tables = append(r.tables, t)
	return t.rows
}

// Row reads the row of a table whose key is the value of one of the node's labels,
// or NoLabel, and reports whether the node has the label. Nodes with equal rows
// share a result, and a change to a row concerns only its own nodes.
func (n Node) Row(key string, source Table) (row string, labelled bool) {
	if key == "" {
		panic("it read a label with an empty key")
	}
	return n.row(key, source)
}

// row is Row, but an empty key stands for the node's name.
func (n Node) row(key string, source Table) (row string, labelled bool) {
	t := n.r.table(source)
	t.rowKeys = appendNew(t.rowKeys, key)
	a := n.r.ask(question{kind: askRow, key: key, table: t})
	return a.value, a.ok
}

// tableID has the step, because that decides what a table may read.
type tableID struct {
	step   *step
	source Table
}

// table is a Table with its present rows.
type table struct {
	tableID
	rows    map[string]string // replaced, never modified
	failure any               // what Rows panicked with
	rowKeys []string          // the labels by which nodes have looked rows up

	dependencies []*dependency
	// byRow is a dependency of the results that have a row of the table on their
	// path, and whole of the results and tables that read all of it.
	byRow, whole dependency
}

func (*table) isDependent() {}

// table is findTable, but fails the run if the table's Rows did.
func (r *Reader) table(source Table) *table {
	t := r.findTable(source)
	if t.failure != nil {
		r.tables = append(r.tables, t)
		panic(t.failure)
	}
	return t
}

// findTable returns a table, and computes it at its first use.
func (r *Reader) findTable(source Table) *table {
	if r.graph == nil {
		r.graph = &graph{tables: map[tableID]*table{}, untracked: true}
	}
	id := tableID{r.step, source}
	t := r.graph.tables[id]
	if t == nil {
		t = &table{tableID: id}
		t.byRow.table, t.whole.table = t, t
		t.fill(r.environment)
		r.graph.tables[id] = t
	}
	return t
}

// fill computes the rows, and makes the table depend on what that read.
func (t *table) fill(env environment) {
	r := &Reader{environment: env, step: t.step}
	t.rows, t.failure = rowsOf(t.source, r)
	env.protect(r.reads)
	if env.graph.untracked || readsAgain(t.dependencies, r.reads) {
		return
	}
	former := t.dependencies
	t.dependencies = env.graph.dependenciesOf(r.reads)
	env.graph.link(t, t.dependencies)
	env.graph.unlink(t, former)
}

func rowsOf(source Table, r *Reader) (rows map[string]string, failure any) {
	defer func() { failure = recover() }()
	return source.Rows(r), nil
}

// differingRows lists the keys of the rows that differ between two tables.
func differingRows(a, b map[string]string) (keys []string) {
	for key, row := range a {
		if b[key] != row {
			keys = append(keys, key)
		}
	}
	for key, row := range b {
		if _, ok := a[key]; !ok && row != "" {
			keys = append(keys, key)
		}
	}
	return keys
}

// vanishedRows returns the former rows under keys that the table no longer has under any key.
func (t *table) vanishedRows(former map[string]string, keys []string) sets.Set[string] {
	vanished := sets.New[string]()
	for _, key := range keys {
		vanished.Insert(former[key])
	}
	vanished.Delete("")
	for _, row := range t.rows {
		vanished.Delete(row)
	}
	return vanished
}

// hasRow reports whether a path leads through one of some rows of the table.
func (t *table) hasRow(path []nodeRead, rows sets.Set[string]) bool {
	return slices.ContainsFunc(path, func(read nodeRead) bool { return read.table == t && rows.Has(read.value) })
}

// rowOwner is the read that picks out the nodes whose row has a key.
func rowOwner(label, key string) nodeRead {
	switch {
	case label == "":
		return nodeRead{question{kind: askName}, answer{key, true}}
	case key == NoLabel:
		return nodeRead{question: question{kind: askLabel, key: label}}
	default:
		return nodeRead{question{kind: askLabel, key: label}, answer{key, true}}
	}
}

func (t *table) describe() string { return fmt.Sprintf("%s: %d found", t.source, len(t.rows)) }

func (t *table) describeRow(row string) string {
	if p, ok := t.source.(peers); ok {
		return p.describe(row)
	}
	if row == "" {
		row = "none"
	}
	return fmt.Sprintf("%s, for this node: %s", t.source, row)
}
