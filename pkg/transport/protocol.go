// Package transport is the wire protocol between proxy and agent, and both ends
// of its websocket. It knows nothing of filters.
//
// The link synchronises state, not events. For each subscription the Server
// knows what the node should have and what it has, and sends the difference
// whenever the link has room. The Client keeps the node's copy, and offers a
// digest of it on every connect. Requests to the API server share the link.
// docs/protocol.md is the reference.
package transport

import "time"

const (
	// Subprotocol names version 1 of the protocol in the websocket handshake.
	Subprotocol = "edgeproxy.v1"
	// Path is where the proxy accepts the websocket.
	Path = "/connect"

	// MaxRequestBody is the API server's own limit on a request's body.
	MaxRequestBody = 3 << 20
	// MaxResponseBody bounds the body of a forwarded response.
	MaxResponseBody = 31 << 20
)

// A frame is one binary websocket message: one of these bytes, then at most
// maxFrame bytes of a message. A message is a sequence of records. It is urgent,
// or else bulk, and so flow-controlled.
//
// A bulk message has a channel from its first frame to its last, so the frames of
// several can alternate. Channels but the first need the peer's word; see terms.
const (
	frameUrgent   = 0 // a whole message, which overtakes the bulk ones
	frameBulkLast = 1 // a bulk message, or its last part; plus twice the channel
	frameBulkPart = 2 // more of this bulk message follows; plus twice the channel

	maxChannels = 64
)

func bulkKind(channel int, last bool) byte {
	if last {
		return byte(frameBulkLast + 2*channel)
	}
	return byte(frameBulkPart + 2*channel)
}

func parseBulkKind(kind byte) (channel int, last bool) {
	return int(kind-frameBulkLast) / 2, kind%2 == frameBulkLast
}

// A record is its type, the length of its body as a uvarint, and the body.
// Receivers skip records of unknown types and bytes after the last known field,
// which is how version 1 can grow.
//
// A subscription (the agent's word) or stream (the proxy's) goes like this:
//
//	agent: Subscribe, with a digest of the objects that it has
//	proxy: Summary, a digest for each bucket    } only if the agent has objects
//	agent: Inventory of the buckets that differ } and the two digests differ
//	proxy: batches of Begin, changes, Commit; Synced ends the one that completes the copy
//	proxy: a batch whenever objects change, until its End or the agent's Unsubscribe
//
// A call is one Request and one Response, which comes even after a Cancel.
type recordType byte

const (
	// Either way.
	recPacked recordType = 1 // other records, compressed with zstd
	recAck    recordType = 2 // how many more bulk bytes have arrived
	recPing   recordType = 3
	recPong   recordType = 4
	recPipe   recordType = 48 // pipe, what the bytes are, bytes

	// Agent to proxy.
	recSubscribe   recordType = 16 // stream, query, token, digest, position, perhaps that it is to have no siblings
	recInventory   recordType = 17 // stream, the buckets that differ, their IDs and tags
	recUnsubscribe recordType = 18 // stream
	recRequest     recordType = 19 // call, slot, request, perhaps the stream, ID and tag of a copy
	recCancel      recordType = 20 // call
	recToken       recordType = 21 // stream, a newer token
	recReport      recordType = 49 // the agent's report on itself

	// Proxy to agent. Put, Patch, Delete, Hold and Borrow stand between Begin and Commit.
	recBegin    recordType = 32 // stream
	recPut      recordType = 33 // namespace, name, untagged length, object
	recPatch    recordType = 34 // ID, hash of the result, untagged length, delta
	recDelete   recordType = 35 // ID, perhaps the version
	recHold     recordType = 36 // ID, UID, deletion timestamp and grace period
	recCommit   recordType = 37 // the marks of the position that moved, perhaps the progress
	recSynced   recordType = 38 // Commit that ends a sync: the whole position, kind, perhaps the progress
	recSummary  recordType = 39 // stream, a digest for each bucket
	recEnd      recordType = 40 // stream, Status
	recResponse recordType = 41 // call, response, perhaps how much of that copy is in its base
	recSettings recordType = 42 // the node's settings
	recCutOff   recordType = 43 // cause, what is known of the other replicas
	recBorrow   recordType = 44 // another stream, the fingerprints of objects to take from its copy
	recAgain    recordType = 45 // stream, which also gets the batch that has just ended
)

// Websocket close codes, beyond the standard ones.
const (
	closeReplaced = 4000 // the node connected again
	closeRefused  = 4001 // the node may no longer be connected
)

const (
	maxFrame  = 8 << 10
	maxUrgent = 4 << 10 // longer records are bulk
	// The limits on a message apply both before and after decompression.
	maxMessageUp   = 8 << 20
	maxMessageDown = 32 << 20
	// batchSize is where a message of changes is cut. Larger ones compress better
	// but keep other subscriptions waiting.
	batchSize = 128 << 10
	// minCompressSize is the size below which compression does not pay.
	minCompressSize = 200

	// maxCalls is how many forwarded requests a node may have under way.
	maxCalls = 64

	// The agent pings after pingAfter without a frame in either direction. Each
	// end gives a silent link up after its own timeout.
	pingAfter    = 20 * time.Second
	agentTimeout = 30 * time.Second
	proxyTimeout = 60 * time.Second
)
