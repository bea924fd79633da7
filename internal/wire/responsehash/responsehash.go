// Package responsehash identifies a response that a node has cached, so that the
// proxy need not send it again when the node checks its access.
package responsehash

import (
	"crypto/sha256"
	"encoding/base64"
	"net/http"

	"github.com/tidwall/gjson"

	"edgeproxy.io/edgeproxy/internal/wire/viewhash"
)

// Header has the hash on a GET. The proxy still asks the API server and filters
// its answer. In place of a 200 with this hash it sends a 304 without a body.
const Header = "Edgeproxy-Cached"

// size is how many bytes of the digest are used.
const size = 16

// Of hashes a 200's view hashes and its body. Of a list only the items count, since
// its own version rises with every write in the cluster.
func Of(header http.Header, body []byte, isList bool) string {
	if isList {
		if items := gjson.GetBytes(body, "items"); items.Exists() {
			body = []byte(items.Raw)
		}
	}
	digest := sha256.New()
	digest.Write([]byte(header.Get(viewhash.Header) + "\n"))
	digest.Write(body)
	return base64.RawURLEncoding.EncodeToString(digest.Sum(nil)[:size])
}
