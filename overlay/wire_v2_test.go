package overlay

import (
	"errors"
	"flag"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/orthant/orthant/overlay/internal/wire"
)

var recordV2 = flag.Bool("record-v2", false, "record the messages in testdata/v2, which must never be replaced once released")

func recordedV2(t failer, name string) []byte {
	t.Helper()
	data, err := os.ReadFile(filepath.Join("testdata", "v2", name))
	if err != nil {
		t.Fatalf("%v", err)
	}
	return data
}

// talk is two calls from the first of the cast to the second. Before the next, each of them has changed.
var talk = []string{"first", "next"}

// castForTalk gives the caller a row, so that it is past its walk, and stops the clocks of all.
func castForTalk(t failer) (n *network, caller, callee *host) {
	n, caller, callee = castApart(t)
	far := n.order[2]
	caller.put(caller.split(far.self), far.own, naming{contacts: []*member{far.self}, namedFor: far.own.digest})
	n.timers = nil
	caller.news.due, caller.relink.due, caller.walk.following = true, true, true
	callee.news.due, callee.relink.due, callee.walk.following = true, true, true
	return n, caller, callee
}

func TestRecordMessagesOfVersion2(t *testing.T) {
	if !*recordV2 {
		t.Skip("needs -record-v2")
	}
	n, caller, callee := castForTalk(t)
	for _, name := range talk {
		n.tap = func(_, _ *host, request, reply []byte) {
			path := filepath.Join("testdata", "v2", name)
			if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path+".request", request, 0o644), os.WriteFile(path+".reply", reply, 0o644)); err != nil {
				t.Fatal(err)
			}
		}
		caller.exchange(callee.self, call{}, func(*exchange, error) {})
		n.run(10 * time.Millisecond)
		caller.SetListening(true)
		callee.SetListening(true)
	}
}

func TestRecordedRequestsOfVersion2AreServed(t *testing.T) {
	n, caller, callee := castForTalk(t)
	for i, name := range talk {
		n.run(5 * time.Millisecond)
		reply, err := callee.Handle("ada", recordedV2(t, name+".request"))
		if err != nil || refusalOf(t, reply) != 0 {
			t.Fatalf("%s: %v, refusal %v", name, err, refusalOf(t, reply))
		}
		if ada := callee.row(callee.split(caller.self)); ada == nil || ada.Listening != (i == 1) || !slices.Equal(ada.values.hashes, []uint32{hashLabel("site", "lyon")}) {
			t.Errorf("%s left the row %+v", name, ada)
		}
	}
}

func TestRecordedRepliesOfVersion2AreUnderstood(t *testing.T) {
	n, caller, callee := castForTalk(t)
	for i, name := range talk {
		callee.handle = func(ID, []byte) ([]byte, error) { return recordedV2(t, name+".reply"), nil }
		err := errTimeout
		caller.exchange(callee.self, call{}, func(_ *exchange, e error) { err = e })
		n.run(10 * time.Millisecond)
		all := caller.Peer.side(-1)
		if err != nil || all.Count != 4 || all.Listening != (i == 1) || !all.modern() || len(all.values.hashes) != 2 {
			t.Errorf("%s: %v, and the fleet is %+v", name, err, all)
		}
	}
}

// Whatever is done to its changes, a request is refused whole or leaves a sound table.
func TestSpoiltChangesDoNoHarm(t *testing.T) {
	var req wire.Request
	if err := unmarshal(recordedV2(t, "first.request"), &req); err != nil {
		t.Fatal(err)
	}
	x := req.GetExchangeV2()
	sound := x.Changes
	for i := range sound {
		flipped := slices.Clone(sound)
		flipped[i] ^= 1 << (i % 8)
		for _, x.Changes = range [][]byte{sound[:i], flipped} {
			_, _, callee := castApart(t)
			version := callee.version
			_, err := callee.Handle("ada", marshal(t, &req))
			if checkTable(t, callee); err != nil && (!errors.Is(err, ErrMalformed) || callee.version != version) || err == nil && len(x.Changes) < len(sound) {
				t.Fatalf("byte %d of %d: %v", i, len(x.Changes), err)
			}
		}
	}
}
