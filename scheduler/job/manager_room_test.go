package job_test

import (
	"testing"
	"time"

	"github.com/orthant/orthant/scheduler"
	"github.com/orthant/orthant/scheduler/job"
)

// queuer manages one wide subtask, which waits for the full nodes a and b.
type queuer struct {
	recruiter
	*job.Manager
	t        *testing.T
	passable map[job.Peer]bool
}

func newQueuer(t *testing.T) *queuer {
	policy, _ := scheduler.ByName("")
	q := &queuer{t: t, passable: map[job.Peer]bool{}}
	q.Manager = job.NewManager(job.ManagerConfig{Policy: policy, Work: func(int) float64 { return 1 }, Actions: q})
	q.Found(0, []job.Machine{{ID: "a", Slots: 1, Speed: 1}, {ID: "b", Slots: 1, Speed: 1}}, true, true)
	q.Lend([]job.Attempt{{Number: 1}})
	for _, id := range []job.Peer{"a", "b"} {
		q.Linked(0, id)
		q.Busy(id)
	}
	return q
}

func (q *queuer) Order(id job.Peer, order job.Order) { q.passable[id] = order.Passable }

func (q *queuer) wantPassable(now time.Duration, a, b bool) {
	q.t.Helper()
	if err := q.Flush(now); err != nil || q.passable["a"] != a || q.passable["b"] != b {
		q.t.Fatalf("at %v, passable are %v: %v", now, q.passable, err)
	}
}

// Its commands have no estimates, and may well end in a second.
func TestANodeThatCannotTellKeepsRoomBesideOneThatCan(t *testing.T) {
	q := newQueuer(t)
	q.KeepsRoom(0, "a", 100*time.Hour)
	q.KeepsRoom(0, "b", 0)
	q.wantPassable(0, false, false)
}

func TestANodeWhoseLongCommandsEndEarlyGetsToKeepRoom(t *testing.T) {
	q := newQueuer(t)
	q.KeepsRoom(0, "a", 100*time.Hour)
	q.KeepsRoom(0, "b", 200*time.Hour)
	q.wantPassable(0, false, true)
	q.wantPassable(time.Minute, false, false)
	q.KeepsRoom(time.Minute, "b", time.Second)
	q.wantPassable(time.Minute, true, false)
}

// That is what a node says when the room goes to work of a higher priority, again and again.
func TestANodeThatPutsItsRoomOffIsLate(t *testing.T) {
	q := newQueuer(t)
	q.KeepsRoom(0, "a", time.Second)
	q.KeepsRoom(0, "b", time.Minute)
	q.wantPassable(0, false, true)
	q.KeepsRoom(time.Second, "a", time.Second)
	q.wantPassable(2*time.Second, false, false)
}

func TestAManagerTakesAnyTimeFromANode(t *testing.T) {
	for _, d := range oddTimes {
		q := newQueuer(t)
		q.KeepsRoom(time.Second, "a", d)
		q.OfferedGap(time.Second, "b", d)
		if err := q.Flush(time.Second); err != nil || (q.Waiting() == 0) != (d >= time.Second) {
			t.Errorf("after a gap of %v, %d wait: %v", d, q.Waiting(), err)
		}
	}
}
