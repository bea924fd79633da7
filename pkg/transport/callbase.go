package transport

import (
	"slices"

	"edgeproxy.io/edgeproxy/internal/kube/apirequest"
)

// kubelet reads and writes the objects that it also watches, such as a pod for each of its
// statuses. A request about such an object names the caller's copy, and the response comes
// as a delta against that. Both ends keep the copy for the call, however the stream moves on.

// ownCopy returns the caller's copy of the object that a request is about, and the fields that
// name it. Both are nil if it has none. It needs the client's lock.
func (conn *connection) ownCopy(who caller, info *apirequest.Info) (object []byte, name fields) {
	if info == nil || info.Name == "" {
		return nil, nil
	}
	id, resource := IDOf(info.Key()), info.GVR()
	for _, s := range conn.streams {
		if item, ok := s.mirror[id]; ok && s.lane == who && s.query.Resource == resource {
			return item.JSON, fields{}.uint(s.stream).hash(uint64(id)).hash(item.Tag)
		}
	}
	return nil, nil
}

// namedCopy reads those fields, and returns the part of the copy that its tag covers, if that is still known.
func (s *Session) namedCopy(who caller, name *scanner) []byte {
	number, named := name.optional()
	if !named {
		return nil
	}
	stream, id, tag := s.stream(number), ID(name.hash()), name.hash()
	if stream == nil || stream.caller != who || name.failed {
		return nil
	}
	defer stream.lock()()
	e := stream.entry(id)
	for _, o := range []*Object{e.want, e.nodeCopy()} {
		if o != nil && !o.isHold && o.tag() == tag {
			return o.data[:o.tagged]
		}
	}
	return nil
}

// joinBase returns the base of a response: the slot's last, and the part of a copy, which may be empty.
func joinBase(last, object []byte) []byte {
	if len(object) == 0 {
		return last
	}
	return slices.Concat(last, object)
}

// keptEnd is how much a slot keeps of either end of a response that had a copy in its base.
// The next copy has all but the headers at the start and the bookkeeping at the end.
const keptEnd = 128

func endsOf(payload []byte) []byte {
	n := min(len(payload), keptEnd)
	return slices.Concat(payload[:n], payload[len(payload)-n:])
}
