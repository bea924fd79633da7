package transport

import "time"

const (
	// ackEvery is how many bulk bytes a receiver lets go unacknowledged.
	ackEvery  = 4 << 10
	minWindow = 12 << 10
	maxWindow = 4 << 20
	// queueTarget is the delay that bulk data may add to an urgent frame.
	queueTarget = 300 * time.Millisecond
)

// window bounds the bulk bytes between the two programs. Without it they would
// fill the kernel's and the network's buffers, where an urgent frame cannot
// overtake them. It grows while acknowledgements come back promptly.
type window struct {
	size         int
	inFlight     int           // bytes sent and not acknowledged
	sinceLastAck int           // bytes sent since the last of expectedAcks
	expectedAcks []expectedAck // oldest first
	minRoundTrip time.Duration
	lastSent     time.Time
}

// expectedAck is a run of bytes after which the peer will send an Ack.
type expectedAck struct {
	bytes int
	sent  time.Time
}

func (w *window) open() bool { return w.inFlight < max(w.size, minWindow) }

func (w *window) sent(n int, now time.Time) {
	if len(w.expectedAcks) == 0 && now.Sub(w.lastSent) > 5*time.Second {
		w.size, w.minRoundTrip = minWindow, 0 // the link may have changed meanwhile
	}
	w.lastSent = now
	w.inFlight += n
	w.sinceLastAck += n
	if w.sinceLastAck >= ackEvery {
		w.expectedAcks = append(w.expectedAcks, expectedAck{w.sinceLastAck, now})
		w.sinceLastAck = 0
	}
}

func (w *window) acknowledged(n int, now time.Time) (valid bool) {
	if n > w.inFlight {
		return false
	}
	full := !w.open()
	w.inFlight -= n
	for n > 0 && len(w.expectedAcks) > 0 {
		ack := w.expectedAcks[0]
		w.expectedAcks, n = w.expectedAcks[1:], n-ack.bytes
		delay := now.Sub(ack.sent)
		if w.minRoundTrip == 0 || delay < w.minRoundTrip {
			w.minRoundTrip = delay
		}
		if delay > w.minRoundTrip+queueTarget {
			w.size = max(w.size-ack.bytes/2, minWindow)
		} else if full {
			w.size = min(w.size+ack.bytes, maxWindow)
		}
	}
	return true
}
