package overlay

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/orthant/orthant/overlay/internal/wire"
	"github.com/orthant/orthant/space"
)

var record = flag.Bool("record", false, "record the messages in testdata/v1, which must never be replaced once released")

func refusalOf(t *testing.T, data []byte) wire.Refusal {
	t.Helper()
	var reply wire.Reply
	if err := unmarshal(data, &reply); err != nil {
		t.Fatal(err)
	}
	return reply.Refusal
}

func marshal(t failer, m proto.Message) []byte {
	t.Helper()
	data, err := proto.Marshal(m)
	if err != nil {
		t.Fatalf("%v", err)
	}
	return data
}

// cast is the fleet that the recorded messages come from. The first calls the second.
var cast = []space.Machine{
	{Name: "ada", Capacity: space.Amounts{"cpu": 8, "mem": 32 * gib}, Labels: space.Labels{"site": "lyon"}},
	{Name: "bea", Capacity: space.Amounts{"cpu": 9, "mem": 40 * gib, "mhz": 2400}, Free: space.Amounts{"cpu": 6}, Labels: space.Labels{"site": "nancy"}},
	{Name: "cy", Capacity: space.Amounts{"cpu": 10, "mem": 40 * gib}},
	{Name: "dot", Capacity: space.Amounts{"cpu": 64, "mem": 512 * gib, "gpu": 4}},
}

func (n *network) startCast(i int) *host {
	return n.start(cast[i], withID(ID(cast[i].Name)), withAxes(space.DefaultAxes()))
}

// conversation is what the first of the cast asks of a fleet of the others.
var conversation = []string{"hello", "exchange", "match", "nearest", "reach", "peer", "table"}

func recorded(t failer, name string) []byte {
	t.Helper()
	data, err := os.ReadFile(filepath.Join("testdata", "v1", name))
	if err != nil {
		t.Fatalf("%v", err)
	}
	return data
}

// castApart returns the caller, alone, and the callee in a fleet with the rest.
func castApart(t failer) (n *network, caller, callee *host) {
	n = newNetwork(t, 1)
	callee = n.startCast(1)
	n.startCast(2)
	n.startCast(3)
	n.settle(time.Second)
	return n, n.start(cast[0], withID("ada"), through()), callee
}

func TestRecordMessages(t *testing.T) {
	if !*record {
		t.Skip("needs -record")
	}
	_, caller, callee := castApart(t)
	ask := func(a *wire.Ask) *wire.Request { return &wire.Request{Body: &wire.Request_Ask{Ask: a}} }
	requests := map[string]*wire.Request{
		"hello":    {},
		"exchange": {Body: &wire.Request_Exchange{Exchange: caller.encodeStamps(caller.offer(callee.self, call{walking: true, plain: true}), callee.contact)}},
		"match":    ask(&wire.Ask{Goal: &wire.Ask_Match{Match: &wire.Match{Requirement: "cpu>=4 mem>=8GiB"}}}),
		"nearest":  ask(&wire.Ask{Goal: &wire.Ask_Nearest{Nearest: "cpu>=100"}}),
		"reach":    ask(&wire.Ask{Goal: &wire.Ask_Reach{Reach: &wire.Reach{Distances: caller.reach()}}}),
		"peer":     ask(&wire.Ask{Goal: &wire.Ask_Peer{Peer: []byte("dot")}}),
		"table":    {Body: &wire.Request_Table{Table: true}},
	}
	for _, name := range slices.Concat(conversation[2:], conversation[:2]) {
		req := requests[name]
		if req.Axes = caller.axesText; name == "exchange" || name == "reach" {
			req.Sender = caller.packSelf(callee.contact)
		}
		request := marshal(t, req)
		reply, err := callee.Handle("ada", request)
		if err = errors.Join(err, os.MkdirAll("testdata/v1", 0o755),
			os.WriteFile("testdata/v1/"+name+".request", request, 0o644), os.WriteFile("testdata/v1/"+name+".reply", reply, 0o644)); err != nil {
			t.Fatal(err)
		}
	}
}

func TestRecordedRequestsAreServed(t *testing.T) {
	_, _, callee := castApart(t)
	for _, name := range conversation {
		if reply, err := callee.Handle("ada", recorded(t, name+".request")); err != nil || refusalOf(t, reply) != 0 {
			t.Errorf("%s: %v", name, err)
		}
	}
	if ada := callee.row(callee.self.point.Split(new(space.PointOf("ada", callee.axes, cast[0].Capacity)))); ada == nil || ada.LabelKeys != "site," {
		t.Errorf("the recorded exchange left the row %+v", ada)
	}
}

// replay has a mock with the callee's ID answer every request with the same bytes.
func replay(n *network, reply []byte) *member {
	mock := n.newHost("bea")
	mock.handle = func(ID, []byte) ([]byte, error) { return reply, nil }
	return &member{mock.contact, space.PointOf("bea", space.DefaultAxes(), cast[1].Capacity)}
}

func TestRecordedRepliesAreUnderstood(t *testing.T) {
	n := newNetwork(t, 1)
	caller, got := n.startCast(0), map[string]string{}
	caller.hello(replay(n, recorded(t, "hello.reply")).Contact, func(m *member, err error) {
		got["hello"] = fmt.Sprint(m.point.Class(0), m.point.Coordinate(1), err)
	})
	caller.exchange(replay(n, recorded(t, "exchange.reply")), call{walking: true, plain: true}, func(_ *exchange, err error) {
		got["exchange"] = fmt.Sprint(caller.fleet(), " ", caller.Peer.side(-1).Attributes, err)
	})
	caller.FetchTable(replay(n, recorded(t, "table.reply")).Contact, func(table Table, err error) {
		got["table"] = fmt.Sprint(table.Fleet, len(table.Links), table.Settled, err)
	})
	for _, name := range []string{"match", "nearest", "reach", "peer"} {
		caller.ask(replay(n, recorded(t, name+".reply")), &wire.Ask{}, func(a *answer, err error) {
			if got[name] = fmt.Sprint(err); err == nil {
				got[name] = strings.TrimSpace(fmt.Sprintln(a.count, len(a.cells), a.machine, a.keys))
			}
		})
	}
	n.run(10 * time.Millisecond)
	const bea = "&{bea map[cpu:9 mem:4.294967296e+10 mhz:2400] map[cpu:6] map[site:nancy]}"
	for name, want := range map[string]string{
		"hello": "30 10805443675415035 <nil>", "exchange": "4 cpu,disk,gpu,mem,mhz,<nil>", "table": "3 2 true <nil>",
		"match": "3 2 " + bea, "nearest": "3 2 " + bea + " cpu,disk,gpu,mem,mhz,site,", "reach": "3 2 <nil>", "peer": "3 1 <nil>",
	} {
		if got[name] != want {
			t.Errorf("%s: got %q, want %q", name, got[name], want)
		}
	}
}

// checkTable fails unless the rows are in order, inside their cells, and fit in a message that others accept.
func checkTable(t *testing.T, h *host) {
	t.Helper()
	for i, r := range h.rows {
		if i > 0 && r.depth <= h.rows[i-1].depth || r.Count > 0 && (!r.Box.InSibling(&h.self.point, r.depth) || len(r.contacts) == 0) {
			t.Fatalf("row %d at depth %d is out of place", i, r.depth)
		}
	}
	if err := h.Peer.side(-1).Check(); err != nil || len(h.rows) > maxRows || len(h.walk.leads) > maxLeads || len(h.identity.runs) > maxRuns {
		t.Fatalf("%d rows, %d leads, %d runs: %v", len(h.rows), len(h.walk.leads), len(h.identity.runs), err)
	}
}

func FuzzHandle(f *testing.F) {
	for _, name := range conversation {
		f.Add("ada", recorded(f, name+".request"))
	}
	for _, name := range talk {
		f.Add("ada", recordedV2(f, name+".request"))
	}
	first := recordedV2(f, "first.request")
	f.Fuzz(func(t *testing.T, from string, request []byte) {
		serve := func(n *network, callee *host) {
			if reply, err := callee.Handle(ID(from), request); err != nil && !errors.Is(err, ErrMalformed) || len(reply) > MaxMessage {
				t.Fatalf("%d bytes, %v", len(reply), err)
			}
			n.run(time.Second)
			checkTable(t, callee)
			callee.lookup("", Query{})
		}
		n, _, callee := castApart(t)
		serve(n, callee)

		// Version 2 sends changes, which are read only against an earlier exchange.
		n, _, callee = castForTalk(t)
		n.run(5 * time.Millisecond)
		if _, err := callee.Handle("ada", first); err != nil {
			t.Fatal(err)
		}
		n.run(5 * time.Millisecond)
		serve(n, callee)
	})
}

func FuzzReply(f *testing.F) {
	for _, name := range conversation {
		f.Add(recorded(f, name+".reply"))
	}
	first := recordedV2(f, "first.reply")
	f.Add(first)
	f.Add(recordedV2(f, "next.reply"))
	f.Fuzz(func(t *testing.T, reply []byte) {
		n := newNetwork(t, 1)
		caller, mock := n.start(cast[0], withID("ada")), replay(n, reply)
		caller.exchange(mock, call{}, func(*exchange, error) {})
		caller.FetchTable(mock.Contact, func(Table, error) {})
		joiner := n.start(cast[0], withID("ada"), func(cfg *Config) { cfg.Bootstrap = []Contact{mock.Contact} })
		visitor := n.start(space.Machine{}, asVisitor, func(cfg *Config) { cfg.Bootstrap = []Contact{mock.Contact} })
		n.run(time.Second)
		for _, h := range []*host{caller, joiner, visitor} {
			checkTable(t, h)
			h.lookup("cpu=4", Query{Greedy: true, Trace: true})
			_ = h.lookup("cpu=100", Query{Count: 1, Trace: true, Explain: true}).Miss.String()
		}

		// Version 2 sends changes, which are read only against an earlier exchange.
		n, caller, callee := castForTalk(t)
		for _, answer := range [][]byte{first, reply} {
			callee.handle = func(ID, []byte) ([]byte, error) { return answer, nil }
			caller.exchange(callee.self, call{}, func(*exchange, error) {})
			n.run(10 * time.Millisecond)
		}
		checkTable(t, caller)
		caller.lookup("cpu=4", Query{Trace: true})
	})
}
