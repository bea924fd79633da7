package disk

import "encoding/json"

// Writer takes changes; see Store.Write.
type Writer interface{ Write(...Op) }

// JSON encodes a key or a value made of strings and numbers, which cannot fail.
func JSON[T any](v T) string {
	data, _ := json.Marshal(v)
	return string(data)
}
