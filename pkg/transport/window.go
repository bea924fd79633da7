package transport

import "time"

const (
	// ackEvery is how much of the bulk lane a receiver lets go unacknowledged.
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
	size     int
	inFlight int
	unmarked int
	marks    []windowMark // the points at which the peer will acknowledge
	fastest  time.Duration
	lastSent time.Time
}

type windowMark struct {
	bytes int
	sent  time.Time
}

func (w *window) open() bool { return w.inFlight < max(w.size, minWindow) }

func (w *window) sent(n int, now time.Time) {
	if len(w.marks) == 0 && now.Sub(w.lastSent) > 5*time.Second {
		w.size, w.fastest = minWindow, 0 // the link may have changed meanwhile
	}
	w.lastSent = now
	w.inFlight += n
	if w.unmarked += n; w.unmarked >= ackEvery {
		w.marks = append(w.marks, windowMark{w.unmarked, now})
		w.unmarked = 0
	}
}

func (w *window) acknowledged(n int, now time.Time) (valid bool) {
	if n > w.inFlight {
		return false
	}
	full := !w.open()
	w.inFlight -= n
	for n > 0 && len(w.marks) > 0 {
		mark := w.marks[0]
		w.marks, n = w.marks[1:], n-mark.bytes
		delay := now.Sub(mark.sent)
		if w.fastest == 0 || delay < w.fastest {
			w.fastest = delay
		}
		if delay > w.fastest+queueTarget {
			w.size = max(w.size-mark.bytes/2, minWindow)
		} else if full {
			w.size = min(w.size+mark.bytes, maxWindow)
		}
	}
	return true
}
