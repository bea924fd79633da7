package filter

// Tracked counts the entries, tables and subjects of facts that are kept.
func (s *Shared[T]) Tracked() int {
	n := len(s.entries) + len(s.graph.tables)
	for _, facts := range s.graph.resources {
		n += len(facts.subjects) + len(facts.labelKeys)
	}
	return n
}
