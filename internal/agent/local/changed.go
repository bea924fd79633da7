package local

import (
	"slices"

	"edgeproxy.io/edgeproxy/internal/wire/canon"
	"edgeproxy.io/edgeproxy/internal/wire/watchonly"
	"edgeproxy.io/edgeproxy/pkg/filter/cow"
)

// listing is an endpoint of either kind of object.
type listing struct {
	address, node string
	conditions
}

// ChangedEndpoints compares two copies of an EndpointSlice or an Endpoints object.
// It returns an address for each endpoint that differs: upstream's, if that has one.
func ChangedEndpoints(upstream, served []byte) (addresses []string) {
	before, after := listingsOf(upstream), listingsOf(served)
	added := slices.DeleteFunc(slices.Clone(after), func(l listing) bool { return slices.Contains(before, l) })
	for _, was := range before {
		if slices.Contains(after, was) {
			continue
		}
		addresses = append(addresses, was.address)
		// One that went and one that came on the same node are one that was altered.
		if i := slices.IndexFunc(added, func(l listing) bool { return l.node == was.node }); i >= 0 {
			added = slices.Delete(added, i, i+1)
		}
	}
	for _, l := range added {
		addresses = append(addresses, l.address)
	}
	return addresses
}

func listingsOf(streamed []byte) (found []listing) {
	object, _ := canon.Unmarshal(watchonly.Listed(streamed)) // nil has none
	for _, endpoint := range cow.List(object, "endpoints") {
		found = append(found, listing{firstAddress(cow.Map(endpoint)), cow.String(endpoint, "nodeName"), conditionsOf(endpoint)})
	}
	for _, subset := range cow.List(object, "subsets") {
		ready := cow.List(subset, "addresses")
		for i, entry := range slices.Concat(ready, cow.List(subset, "notReadyAddresses")) {
			found = append(found, listing{cow.String(entry, "ip"), cow.String(entry, "nodeName"), conditions{ready: i < len(ready)}})
		}
	}
	return found
}
