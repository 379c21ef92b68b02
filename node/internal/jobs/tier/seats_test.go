package tier

import (
	"fmt"
	"strings"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/orthant/orthant/node/internal/jobs/wire"
)

func TestAnotherPeerHasSeatsUpToTheLimit(t *testing.T) {
	seats := &Seats{Self: "self", For: "jobs"}
	var leaveLast func()
	for i := range maxSeats {
		var full error
		if leaveLast, full = seats.Take("eager", "first"); full != nil {
			t.Fatalf("seat %d: %v", i+1, full)
		}
		_, _ = seats.Take("self", "first")
	}
	leave, full := seats.Take("eager", "first")
	if why := wire.WaitingFor(full); why.GetReason() != wire.Waiting_BUSY || !strings.Contains(why.GetDetail(), fmt.Sprint("limit of ", maxSeats)) {
		t.Errorf("one seat more gave %v", full)
	}
	leave()
	leaveLast()
	for _, from := range []peer.ID{"eager", "other", "self"} {
		if _, full := seats.Take(from, "first"); full != nil {
			t.Errorf("%s: %v", string(from), full)
		}
	}
}

func TestOneUsersBacklogLeavesAFewSeatsForEachOfTheNext(t *testing.T) {
	seats := &Seats{For: "tasks"}
	fill := func(user string) (taken int) {
		for ; ; taken++ {
			if leave, full := seats.Take("manager", user); full != nil {
				leave()
				return taken
			}
		}
	}
	if first := fill("first"); first != maxSeats {
		t.Errorf("the first user has %d seats", first)
	}
	for i := range spareSeats / fewSeats {
		if taken := fill(fmt.Sprint(i)); taken != fewSeats {
			t.Errorf("a later user has %d seats", taken)
		}
	}
	if last := fill("last"); last != 0 {
		t.Errorf("%d seats were taken beyond the spare ones", last)
	}
}
