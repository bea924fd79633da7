// Package watchonly lets one streamed object stand for two copies: the one for
// lists and watches, and the one for gets. They differ only while a filter makes
// a watch-only change. The object's first member is then a JSON merge patch that
// turns the first copy into the second.
package watchonly

import (
	"bytes"
	"slices"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"github.com/tidwall/gjson"
)

// opening has a key that sorts before the name of any field, so that the result
// is still canonical JSON.
const opening = `{"!get":`

// Join returns the streamed form of two copies in canonical JSON. It ends as listed does.
func Join(listed, got []byte) ([]byte, error) {
	// A custom resource may begin with that key itself, and then needs an empty patch.
	if bytes.Equal(listed, got) && !Joined(listed) {
		return listed, nil
	}
	patch, err := jsonpatch.CreateMergePatch(listed, got)
	if err != nil {
		return nil, err
	}
	return slices.Concat([]byte(opening), patch, []byte(","), listed[1:]), nil
}

// Joined reports whether a streamed object stands for two copies.
func Joined(streamed []byte) bool { return bytes.HasPrefix(streamed, []byte(opening)) }

// Listed returns the copy for lists and watches.
func Listed(streamed []byte) []byte {
	listed, _ := split(streamed)
	return listed
}

// Got returns the copy for gets.
func Got(streamed []byte) ([]byte, error) {
	listed, patch := split(streamed)
	if patch == nil {
		return listed, nil
	}
	return jsonpatch.MergePatch(listed, patch)
}

func split(streamed []byte) (listed, patch []byte) {
	rest, joined := bytes.CutPrefix(streamed, []byte(opening))
	if !joined {
		return streamed, nil
	}
	patch = []byte(gjson.GetBytes(streamed, `\!get`).Raw)
	return slices.Concat([]byte("{"), bytes.TrimPrefix(rest[len(patch):], []byte(","))), patch
}
