package tier

import (
	"fmt"
	"strings"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/orthant/orthant/node/internal/jobs/wire"
)

func TestAnotherPeerHasStreamsUpToTheLimit(t *testing.T) {
	quota := &Quota{Self: "self", For: "jobs"}
	var leaveLast func()
	for i := range maxStreams {
		var full error
		if leaveLast, full = quota.Take("eager", "first"); full != nil {
			t.Fatalf("stream %d: %v", i+1, full)
		}
		_, _ = quota.Take("self", "first")
	}
	leave, full := quota.Take("eager", "first")
	if why := wire.WaitingFor(full); why.GetReason() != wire.Waiting_BUSY || !strings.Contains(why.GetDetail(), fmt.Sprint("limit of ", maxStreams)) {
		t.Errorf("one stream more gave %v", full)
	}
	leave()
	leaveLast()
	for _, from := range []peer.ID{"eager", "other", "self"} {
		if _, full := quota.Take(from, "first"); full != nil {
			t.Errorf("%s: %v", string(from), full)
		}
	}
}

func TestOneUsersBacklogLeavesAFewStreamsForEachOfTheNext(t *testing.T) {
	quota := &Quota{For: "tasks"}
	fill := func(user string) (taken int) {
		for ; ; taken++ {
			if leave, full := quota.Take("manager", user); full != nil {
				leave()
				return taken
			}
		}
	}
	if first := fill("first"); first != maxStreams {
		t.Errorf("the first user has %d quota", first)
	}
	for i := range spareStreams / fewStreams {
		if taken := fill(fmt.Sprint(i)); taken != fewStreams {
			t.Errorf("a later user has %d quota", taken)
		}
	}
	if last := fill("last"); last != 0 {
		t.Errorf("%d quota were taken beyond the spare ones", last)
	}
}
