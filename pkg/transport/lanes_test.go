package transport

import (
	"bytes"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

// wire moves the frames of one link to a receiver, one at a time.
type wire struct {
	t        fataler
	sender   *link
	receiver *receiver
	arrived  []laneKey // of each message, as it became whole
	bodies   map[laneKey][][]byte
}

const testRecord recordType = 200

func newWire(t fataler, interleaves bool, limit int) *wire {
	p := newManualPair(t)
	w := &wire{t: t, sender: p.idleLink(), bodies: map[laneKey][][]byte{}}
	w.sender.agree(terms{interleaves: interleaves}, limit)
	far := p.idleLink()
	far.compressor = &compressor{limit: limit}
	far.agree(terms{interleaves: interleaves}, limit)
	w.receiver = &receiver{link: far, handle: func(_ recordType, body *scanner) error {
		key := laneKey{caller(body.uint()), purpose(body.uint())}
		w.arrived, w.bodies[key] = append(w.arrived, key), append(w.bodies[key], bytes.Clone(body.rest))
		return nil
	}}
	return w
}

func testMessage(key laneKey, body []byte) []byte {
	return appendRecord(nil, testRecord, fields{}.uint(uint64(key.caller)).int(int(key.purpose)), body)
}

func (w *wire) send(key laneKey, body []byte) { w.sender.enqueue(key, testMessage(key, body), false) }

// step moves one frame, and returns its size. The window never closes.
func (w *wire) step() int {
	frame := w.sender.nextFrame(nil)
	w.sender.writing, w.sender.window = true, window{}
	if frame != nil {
		if err := w.receiver.handleFrame(frame); err != nil {
			w.t.Fatalf("%v", err)
		}
	}
	return len(frame)
}

// until returns the bytes that crossed before a lane had so many messages delivered.
func (w *wire) until(key laneKey, messages int) (moved int) {
	for len(w.bodies[key]) < messages {
		n := w.step()
		if n == 0 {
			w.t.Fatalf("the link is idle, and %v has %d of %d messages", key, len(w.bodies[key]), messages)
		}
		moved += n
	}
	return moved
}

var (
	nodeStreams, nodeCalls = laneKey{nodeCaller, forStreams}, laneKey{nodeCaller, forCalls}
	greedyCalls            = laneKey{1, forCalls}
	modestCalls            = laneKey{3, forCalls}
)

func TestALargeMessageDelaysNoOtherLane(t *testing.T) {
	for name, c := range map[string]struct{ large, small laneKey }{
		"a pod's response and the node's changes": {greedyCalls, nodeStreams},
		"one pod's response and another's":        {greedyCalls, modestCalls},
		"a pod's response and its own changes":    {greedyCalls, laneKey{greedyCalls.caller, forStreams}},
		"the node's response and its changes":     {nodeCalls, nodeStreams},
		"the node's changes and its response":     {nodeStreams, nodeCalls},
		"the node's changes and a pod's response": {nodeStreams, modestCalls},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWire(t, true, maxMessageDown)
			w.send(c.large, make([]byte, 1<<20))
			w.step()
			w.send(c.small, []byte("small"))
			if moved := w.until(c.small, 1); moved > 3*maxFrame {
				t.Errorf("the small message waited for %d bytes", moved)
			}
			w.until(c.large, 1)
		})
	}
}

func TestTheNodeHasHalfOfAFullLinkAndPodsShareTheRest(t *testing.T) {
	const size, pods = 400 << 10, 8
	for name, c := range map[string]struct {
		key  laneKey
		want int // bytes on the link for each of its own
	}{"node": {nodeStreams, 2}, "pod": {modestCalls, 2 * (pods + 1)}} {
		t.Run(name, func(t *testing.T) {
			w := newWire(t, true, maxMessageDown)
			for i := range pods { // each in messages of another size
				for range (2 * size) / (300 << i) {
					w.send(laneKey{caller(101 + 2*i), forCalls}, make([]byte, 300<<i))
				}
			}
			w.send(c.key, make([]byte, size))
			w.send(nodeStreams, make([]byte, 30*size))
			if got := float64(w.until(c.key, 1)) / size; got < 0.9*float64(c.want) || got > 1.1*float64(c.want) {
				t.Errorf("it had one byte in %.1f, want one in %d", got, c.want)
			}
		})
	}
}

// An earlier release reads one message at a time. Callers then take turns by whole messages.
func TestWithoutChannelsCallersStillTakeTurns(t *testing.T) {
	w := newWire(t, false, maxMessageDown)
	for range 10 {
		w.send(greedyCalls, make([]byte, 20<<10))
	}
	w.step()
	w.send(nodeStreams, []byte("small"))
	w.until(greedyCalls, 10)
	if i := slices.Index(w.arrived, nodeStreams); i != 1 {
		t.Errorf("the node's message came at place %d, want the one after that under way", i)
	}
}

func TestEveryLaneArrivesWholeAndInOrder(t *testing.T) {
	const limit = 5 * maxFrame
	rapid.Check(t, func(t *rapid.T) {
		w, sent := newWire(t, rapid.Bool().Draw(t, "interleaves"), limit), map[laneKey][][]byte{}
		callers := rapid.SampledFrom([]int{2, 100}).Draw(t, "callers")
		send := func(t *rapid.T) {
			key := laneKey{caller(rapid.IntRange(0, callers).Draw(t, "caller")), purpose(rapid.IntRange(0, 1).Draw(t, "purpose"))}
			body := bytes.Repeat([]byte{byte(len(sent[key]))}, rapid.SampledFrom([]int{1, maxFrame, limit - 16}).Draw(t, "size"))
			sent[key] = append(sent[key], body)
			w.send(key, body)
		}
		t.Repeat(map[string]func(*rapid.T){
			"send": send,
			"burst": func(t *rapid.T) {
				for range 20 {
					send(t)
				}
			},
			"step": func(*rapid.T) { w.step() },
		})
		for key, bodies := range sent {
			w.until(key, len(bodies))
			if !slices.EqualFunc(w.bodies[key], bodies, bytes.Equal) {
				t.Fatalf("the messages of %v differ from those that were sent", key)
			}
		}
		if ls := w.sender.lanes; !ls.idle() || len(ls.otherLanes)+ls.node.queued+ls.others.queued+ls.others.underWay > 0 || ls.busyChannels != 0 {
			t.Fatalf("the idle link keeps %+v", ls)
		}
	})
}

func TestABarrierWaitsForWhatWasPulled(t *testing.T) {
	w, pod := newWire(t, true, maxMessageDown), laneKey{greedyCalls.caller, forStreams}
	w.sender.pull = func(caller) ([]byte, bool) { return testMessage(pod, make([]byte, 5*maxFrame)), true }
	w.sender.wake(pod.caller)
	w.step()
	w.sender.sendAfterPulled(testMessage(nodeCalls, nil))
	w.until(nodeCalls, 1)
	if want := []laneKey{pod, nodeCalls}; !slices.Equal(w.arrived, want) {
		t.Errorf("arrived: %v, want %v", w.arrived, want)
	}
}

func TestUnfinishedMessagesAreBounded(t *testing.T) {
	w := newWire(t, true, maxFrame)
	var err error
	accepted := 0
	for ; err == nil && accepted < maxChannels; accepted++ {
		err = w.receiver.handleFrame(append([]byte{bulkKind(accepted, false)}, make([]byte, maxFrame)...))
	}
	if err == nil || accepted != maxPartial+1 {
		t.Errorf("part %d gave %v", accepted, err)
	}
}
