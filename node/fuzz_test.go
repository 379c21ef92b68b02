//go:build unix

package node

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/klauspost/compress/s2"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/orthant/orthant/node/internal/duty"
	"github.com/orthant/orthant/node/internal/jobs/ledger"
	"github.com/orthant/orthant/node/internal/jobs/spec"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/node/internal/mesh"
	"github.com/orthant/orthant/node/internal/routine"
)

// fuzzPatience tells a hang from a busy machine.
const fuzzPatience = 30 * time.Second

// withFixedKey makes what a seed has signed, or names by its hash, good in every fuzzing process.
func withFixedKey(t testing.TB, config Config) Config {
	must(0, os.WriteFile(filepath.Join(config.Dir, "identity.key"), must(os.ReadFile("testdata/state-v1/identity.key"))(t), 0o600))(t)
	return config
}

// soon is waitUntil for a fuzzer, which has no time to spare.
func soon(t *testing.T, what string, happened func() bool) {
	t.Helper()
	for began := time.Now(); !happened(); time.Sleep(time.Millisecond) {
		if time.Since(began) > fuzzPatience {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// FuzzKeepStreams gives a real peer a seat, and a snapshot with a made-up page and files. It then opens a stream with
// a made-up request and message. The seat has no vote, so the peer never leads, and dials nobody whom the record names.
func FuzzKeepStreams(f *testing.F) {
	leaderConfig, config := withFixedKey(f, peerConfig(f, "leader", 0)), peerConfig(f, "fuzzed", 0)
	leaderConfig.SwarmKey = NewSwarmKey()
	leader := startPeer(f, leaderConfig)
	config.SwarmKey, config.Allow, config.Bootstrap = leaderConfig.SwarmKey, []string{AllowMembers}, leader.Addrs()
	n, j := startPeer(f, config), signedJob(f, leader, leader, "true")
	encode := func(message proto.Message) []byte {
		data, _ := proto.Marshal(message) // No field is required or checked.
		return data
	}
	invitation := &wire.Invitation{Header: &wire.Header{Job: j.Signed, Durable: true}, Summary: ledger.NewSummary(j, time.Unix(1e9, 0))}
	invite := &wire.KeepRequest{Kind: &wire.KeepRequest_Invitation{Invitation: invitation}}
	pulses, mail := &wire.KeepRequest{Kind: &wire.KeepRequest_Pulses{}}, &wire.KeepRequest{Kind: &wire.KeepRequest_Mail{}}
	archives := []*wire.Archive{{Attempt: &wire.Attempt{Number: 1}, Have: &wire.Prefix{Size: 1}}}
	change := &wire.Change{Subtasks: []*wire.ChangedSubtask{{Entry: &wire.Subtask{State: wire.State_DONE, Attempts: 1, OutputAttempt: 1, Archived: true}}}, Archives: archives}
	one, two := new(uint64(1)), new(uint64(2))
	entry := encode(&raftpb.Message{Type: raftpb.MsgApp.Enum(), Term: one, Index: one, LogTerm: one, Commit: two, Entries: []*raftpb.Entry{{Term: one, Index: two, Data: encode(change)}}})
	const file = "\x04file\x00"
	f.Add(encode(invite), []byte{}, encode(&wire.Page{Count: 1, Change: change}), []byte(file))
	for _, seed := range [][2]proto.Message{
		{mail, &wire.Envelope{Raft: entry, Asks: true}}, {mail, &wire.Envelope{PackedRaft: s2.Encode(nil, entry)}},
		{pulses, &wire.Ping{Life: 1, SentNanos: 1}},
		{&wire.KeepRequest{Kind: &wire.KeepRequest_Page{Page: 1}, Job: j.ID, Seat: 1}, nil},
		{&wire.KeepRequest{Kind: &wire.KeepRequest_Archives{Archives: &wire.Archives{Archives: archives}}, Job: j.ID, Seat: 1}, nil},
	} {
		f.Add(encode(seed[0]), encode(seed[1]), []byte{}, []byte(file))
	}

	type source struct {
		page, files []byte
		fetched     chan struct{}
	}
	var current atomic.Pointer[source]
	leader.mesh.Handle(wire.KeepProtocol, func(_ peer.ID, s mesh.Stream) {
		request, from := &wire.KeepRequest{}, current.Load()
		switch {
		case mesh.Receive(s, request, wire.MaxMessage) != nil:
		case request.GetArchives() != nil:
			_, _ = s.Write(from.files)
		case request.GetPage() > 0:
			_ = mesh.Send(s, &wire.Page{Change: &wire.Change{Summary: invitation.GetSummary()}})
		case request.GetJob() != "":
			_ = mesh.WriteFrame(s, from.page)
			_, _ = io.Copy(io.Discard, s)
			routine.Wake(from.fetched)
		default:
			_, _ = io.Copy(io.Discard, s)
		}
	})
	f.Fuzz(func(t *testing.T, opening, message, page, files []byte) {
		from := &source{page: page, files: files, fetched: make(chan struct{}, 1)}
		if len(page) == 0 {
			from.page = encode(&wire.Page{Count: 1})
		}
		current.Store(from)
		ask := func(request *wire.KeepRequest, answer proto.Message) bool {
			s := speak(t, leader, n, wire.KeepProtocol, request)
			defer s.Close()
			return mesh.Receive(s, answer, wire.MaxMessage) == nil
		}
		accepted := &wire.Acceptance{}
		soon(t, "a seat", func() bool { return ask(invite, accepted) && accepted.GetSeat() != 0 })
		seat := accepted.GetSeat()
		seats := []*wire.Seat{{Id: 1, Peer: wire.PackPeer(leader.self()), Votes: true}, {Id: seat, Peer: wire.PackPeer(n.self())}}
		roster := must(j.SignRoster(leader.ownerKey, nil, spec.Generation{}, seats))(t)
		address := func(envelope *wire.Envelope) *wire.Envelope {
			envelope.Job, envelope.From, envelope.To, envelope.Returning = j.ID, 1, seat, nil
			envelope.Raft = append(envelope.Raft, encode(&raftpb.Message{From: one, To: &seat})...)
			return envelope
		}
		// A keeper copies only from a leader whose pings it hears.
		pings, post := speak(t, leader, n, wire.KeepProtocol, pulses), speak(t, leader, n, wire.KeepProtocol, mail)
		must(0, errors.Join(mesh.Send(pings, &wire.Ping{Life: 1}), mesh.Receive(pings, &wire.Pong{}, wire.MaxSmallMessage)))(t)
		must(0, mesh.Send(post, address(&wire.Envelope{Serial: 1, Rosters: roster.Chain(), Raft: encode(&raftpb.Message{Type: raftpb.MsgHeartbeat.Enum(), Term: one})})))(t)
		snapshot := &raftpb.Snapshot{Data: encode(&wire.Chain{Rosters: roster.Chain()}), Metadata: &raftpb.SnapshotMetadata{Index: one, Term: one}}
		must(0, mesh.Send(post, address(&wire.Envelope{Raft: encode(&raftpb.Message{Type: raftpb.MsgSnap.Enum(), Term: one, Snapshot: snapshot})})))(t)
		soon(t, "the first page to be fetched", func() bool { return len(from.fetched) > 0 })
		if len(page) == 0 {
			soon(t, "the copy to be served", func() bool {
				return ask(&wire.KeepRequest{Kind: &wire.KeepRequest_Page{}, Job: j.ID, Seat: 1}, &wire.Page{})
			})
		}

		request, envelope := &wire.KeepRequest{}, &wire.Envelope{}
		if proto.Unmarshal(opening, request) == nil && request.GetMail() != nil && proto.Unmarshal(message, envelope) == nil {
			message = encode(address(envelope))
		}
		s := must(leader.mesh.Open(t.Context(), n.self(), wire.KeepProtocol))(t)
		defer s.Close()
		_ = s.SetWriteDeadline(time.Now().Add(time.Second))
		_, _ = mesh.WriteFrame(s, opening), mesh.WriteFrame(s, message)
		// Only pings and mail go on for ever.
		patience := fuzzPatience
		if request.GetMail() != nil || request.GetPulses() != nil {
			patience = 5 * time.Millisecond
		}
		_ = s.SetReadDeadline(time.Now().Add(patience))
		if _, err := io.Copy(io.Discard, s); os.IsTimeout(err) && patience == fuzzPatience {
			t.Errorf("the answer to %v has no end", request)
		}

		alone := must(j.SignRoster(leader.ownerKey, roster, spec.Generation{}, seats[:1]))(t)
		must(0, mesh.Send(post, &wire.Envelope{Job: j.ID, Serial: alone.Serial(), Rosters: alone.Chain()}))(t)
		soon(t, "the copy to be dropped", func() bool { return len(must(filepath.Glob(filepath.Join(config.Dir, "*", j.ID)))(t)) == 0 })
	})
}

// FuzzOwnersRequests sends the same text to a local method and to a view of the dashboard.
func FuzzOwnersRequests(f *testing.F) {
	var base string
	noteURL := func(_ []string, a slog.Attr) slog.Attr {
		if a.Key == "url" {
			base = a.Value.String()
		}
		return a
	}
	config := peerConfig(f, "admin", 0)
	config.Sandbox, config.HTTP, config.Log = SandboxOff, "127.0.0.1:0", slog.New(slog.NewTextHandler(io.Discard, &slog.HandlerOptions{ReplaceAttr: noteURL}))
	must(Init(config, "admin"))(f)
	n, job := startPeer(f, config), script(3, "true")
	job.Queue = true
	id := must(n.Submit(f.Context(), job))(f)
	methods := []protocol.ID{
		inviteMemberMethod.Protocol, revokeMethod.Protocol, usageMethod.Protocol, duty.Method.Protocol, linksMethod.Protocol,
		membersMethod.Protocol, reloadMethod.Protocol, reachMethod.Protocol,
	}
	views := []string{"usage", "find", "links", "subtasks", "job", "fleet-jobs", "fleet", "peer"}
	for i, seed := range [][2]string{
		{`{"role":"user","name":"ada","expires":9223372036854775807,"uses":2}`, "span=2562047h"}, {`"ada"`, "need=cpu%3D1+name%3Da*&all&capacity&greedy"},
		{`{"since":-9223372036854775808}`, "of=admin"}, {`{"action":"await","peer":"admin"}`, "q=1&sort=-params&from=1&state=queued&task=&cause=&machine="},
		{`"admin"`, "id=0"}, {`{}`, ""}, {`{}`, ""}, {`{}`, ""},
	} {
		f.Add(uint8(i), []byte(seed[0]), seed[1])
	}
	f.Fuzz(func(t *testing.T, which uint8, request []byte, text string) {
		query, _ := url.ParseQuery(text)
		// A peer that is named by an address is dialled.
		if bytes.ContainsAny(request, `/\`) || strings.Contains(query.Get("of"), "/") {
			t.Skip()
		}
		ctx, cancel := context.WithTimeout(t.Context(), fuzzPatience)
		defer cancel()
		method, view := methods[int(which)%len(methods)], views[int(which)%len(views)]
		s := must(n.open(ctx, method))(t)
		defer s.Close()
		must(0, errors.Join(s.SetReadDeadline(time.Now().Add(fuzzPatience)), mesh.WriteFrame(s, request)))(t)
		if answer, err := mesh.ReadFrame(s, findMethod.MaxFrame); err != nil || !json.Valid(answer) {
			t.Errorf("%s answered %q with %q, %v", method, request, answer, err)
		}

		query.Set("id", cmp.Or(query.Get("id"), id))
		get := must(http.NewRequestWithContext(ctx, http.MethodGet, fmt.Sprint(base, "api/", view, "?", query.Encode()), nil))(t)
		response, err := http.DefaultClient.Do(get)
		must(0, err)(t)
		defer response.Body.Close()
		body, refusals := must(io.ReadAll(response.Body))(t), []int{http.StatusBadRequest, http.StatusServiceUnavailable, http.StatusRequestHeaderFieldsTooLarge}
		if !slices.Contains(refusals, response.StatusCode) && (response.StatusCode != http.StatusOK || !json.Valid(body)) {
			t.Errorf("%s answered %q with %s, %q", view, text, response.Status, body)
		}
	})
}
