package election

import (
	"bytes"
	"context"
	"log/slog"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
)

// memoryLock is a Lease that one candidate has to itself.
type memoryLock struct {
	resourcelock.LeaseLock
	spec coordinationv1.LeaseSpec
}

func (l *memoryLock) Identity() string { return "self" }

func (l *memoryLock) Get(context.Context) (*resourcelock.LeaderElectionRecord, []byte, error) {
	return resourcelock.LeaseSpecToLeaderElectionRecord(&l.spec), nil, nil
}

func (l *memoryLock) Update(_ context.Context, record resourcelock.LeaderElectionRecord) error {
	l.spec = resourcelock.LeaderElectionRecordToLeaseSpec(&record)
	return nil
}

func TestRenewalsWithinOneSecondDiffer(t *testing.T) {
	version := func(renewed time.Time) []byte {
		lock := exclusiveLock{Interface: &memoryLock{spec: coordinationv1.LeaseSpec{RenewTime: new(metav1.NewMicroTime(renewed))}}}
		_, version, err := lock.Get(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		return version
	}
	if a, b := version(time.UnixMilli(1100)), version(time.UnixMilli(1200)); bytes.Equal(a, b) {
		t.Errorf("both have the version %q", a)
	}
}

func TestTheDurationIsRoundedUp(t *testing.T) {
	for duration, want := range map[time.Duration]int32{time.Second: 1, 1900 * time.Millisecond: 2, 15 * time.Second: 15} {
		lock := &memoryLock{}
		candidate := &Candidate{Lock: lock, Duration: duration, Log: slog.New(slog.DiscardHandler)}
		ctx, stop := context.WithCancel(t.Context())
		if err := candidate.Run(ctx, func(context.Context) { stop() }); err != nil {
			t.Fatal(err)
		}
		stop()
		if got := *lock.spec.LeaseDurationSeconds; got != want {
			t.Errorf("%s became %d s, want %d s", duration, got, want)
		}
	}
}
