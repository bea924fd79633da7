package cache

import "context"

// Select asks for the bodies of the objects that match q. From its return until release
// is called, each of them is whole, in the store and in every Change. Gaining or losing
// a body is not reported as a Change. Call it after the store has synced. It returns at
// once for a store that holds every body.
func (s *Store) Select(_ context.Context, _ Query) (release func(), err error) {
	return func() {}, nil
}
