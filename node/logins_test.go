//go:build linux || darwin

package node

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/protocol"
	"google.golang.org/protobuf/proto"

	"github.com/orthant/orthant/node/internal/files"
	"github.com/orthant/orthant/node/internal/jobs/spec"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/node/internal/mesh"
)

// These uids have no names.
const firstUID, secondUID = 54321, 54322

func withSocket(t testing.TB) func(*Config) {
	return func(c *Config) { c.Socket, c.Sandbox = filepath.Join(t.TempDir(), "peer.sock"), SandboxOff }
}

// asLogin stands in for the kernel's word on who calls.
func asLogin(n *Node, uid uint32) *Client {
	return &Client{open: func(ctx context.Context, p protocol.ID) (mesh.Stream, error) {
		near, far := net.Pipe()
		return near, n.serveLogin(ctx, uid, p, far)
	}}
}

func idsOf(jobs []JobStatus) (ids []string) {
	for _, job := range jobs {
		ids = append(ids, job.ID)
	}
	return ids
}

func TestALoginHasOnlyItsOwnJobsWhereverTheyAreLed(t *testing.T) {
	t.Parallel()
	p := startPool(t, 2)
	host := p.add(t, 0, withSocket(t))
	first, second := asLogin(host, firstUID), asLogin(host, secondUID)
	blocked, open := gate(t)
	here, handedOn := script(0, blocked+"; echo mine"), unkept(script(0, blocked+"; echo mine"))
	handedOn.Via = p.peers[1].ID()
	own := []string{must(first.Submit(t.Context(), here))(t), must(first.Submit(t.Context(), handedOn))(t)}
	others := []string{must(host.Submit(t.Context(), unkept(script(0, "true"))))(t), must(p.peers[0].Submit(t.Context(), unkept(script(0, "true"))))(t)}

	timeout := time.Hour
	for name, try := range map[string]func(id string) error{
		"status": func(id string) error { _, err := second.Status(t.Context(), id); return err },
		"logs":   func(id string) error { return second.Logs(t.Context(), id, LogOptions{}) },
		"cancel": func(id string) error { return second.Cancel(t.Context(), id) },
		"retry":  func(id string) error { _, err := second.Retry(t.Context(), id); return err },
		"new limits": func(id string) error {
			_, err := second.RetryWith(t.Context(), id, RetryOptions{Timeout: &timeout})
			return err
		},
	} {
		absent := try(absentJob)
		wantFailure(t, absent, ErrInvalid, "unknown job")
		// A peer that is slow to answer adds a second line.
		want, _, _ := strings.Cut(absent.Error(), "\n")
		for _, id := range slices.Concat(own, others, []string{own[0][:1], own[1][:6]}) {
			if err := try(id); !errors.Is(err, ErrInvalid) || !strings.HasPrefix(err.Error(), strings.Replace(want, absentJob, id, 1)) {
				t.Errorf("%s of %s is not as of a job that does not exist: %v", name, id, err)
			}
		}
	}
	for c, want := range map[*Client][]string{first: own, second: nil} {
		listed, inFleet := idsOf(must(c.Jobs(t.Context()))(t)), idsOf(must(c.FleetJobs(t.Context()))(t).Jobs)
		if !slices.Equal(listed, want) || !slices.Equal(inFleet, want) {
			t.Errorf("listed %v, and in the fleet %v; want %v", listed, inFleet, want)
		}
	}
	if all := must(host.Jobs(t.Context()))(t); len(all) != 3 {
		t.Errorf("the owner lists %v", idsOf(all))
	}

	for _, id := range own {
		must(0, first.Cancel(t.Context(), id))(t)
	}
	open()
	for _, id := range own {
		if requeued := must(first.RetryWith(t.Context(), id[:6], RetryOptions{Timeout: &timeout}))(t); requeued != 1 {
			t.Errorf("%d were queued again", requeued)
		}
		var output bytes.Buffer
		if s := must(first.Wait(t.Context(), id, WaitOptions{Stdout: &output}))(t); s.State != Done || output.String() != "mine\n" {
			t.Errorf("%s with %q", s.State, &output)
		}
	}
}

func TestALoginsJobOutlivesThePeerThoughItAllowsNobody(t *testing.T) {
	t.Parallel()
	config := peerConfig(t, "host", 0)
	config.SwarmKey = NewSwarmKey()
	withSocket(t)(&config)
	host := startPeer(t, config)
	me := must(ConnectSocket(t.Context(), config.Socket))(t)
	job := script(0, "true")
	job.Queue = true
	id := must(me.Submit(t.Context(), job))(t)
	must(0, host.Close())(t)
	_, err := me.Status(t.Context(), id)
	wantFailure(t, err, ErrNotRunning, config.Socket)

	config.Machine.Capacity["cpu"] = 1
	// Only the owner asks, so the login has not called again by the time that its job is done.
	waitForStatus(t, startPeer(t, config).Client, id, func(s JobStatus) bool { return s.State == Done })
	if s := must(me.Status(t.Context(), id))(t); s.User == host.ID() {
		t.Error("the peer's own uid acts as its owner")
	}
}

func TestALoginGetsOnlyTheProtocolsThatAreOpenToIt(t *testing.T) {
	t.Parallel()
	host := startPool(t).add(t, 0, withSocket(t))
	me := must(ConnectSocket(t.Context(), host.settings.Socket))(t)
	must(me.Find(t.Context(), Query{}))(t)
	must(me.Links(t.Context(), ""))(t)
	must(me.Info(t.Context()))(t)
	for change, err := range me.Watch(t.Context(), Query{}) {
		must(change, err)(t)
		break
	}
	_, err := me.Invite(t.Context())
	wantFailure(t, err, ErrInvalid, "only the peer's owner")
	_, err = me.TakeOver(t.Context(), absentJob)
	wantFailure(t, err, ErrNoMachine, "only its owner")
	for _, p := range append(host.mesh.Host().Mux().Protocols(), reachMethod.Protocol, controlMethod.Protocol) {
		if p != wire.ControlProtocol {
			_, err := me.open(t.Context(), p)
			wantFailure(t, err, ErrInvalid, "only the peer's owner")
		}
	}
}

// alteringStream changes one byte in the first long run of a's that it is given.
type alteringStream struct {
	mesh.Stream
	altered bool
}

func (s *alteringStream) Write(data []byte) (int, error) {
	if at := bytes.Index(data, bytes.Repeat([]byte{'a'}, 100)); at >= 0 && !s.altered {
		data, s.altered = bytes.Clone(data), true
		data[at+50] = 'b'
	}
	return s.Stream.Write(data)
}

func TestALoginsUploadIsHashed(t *testing.T) {
	t.Parallel()
	host := startPool(t).add(t, 1, withSocket(t))
	c := &Client{open: func(ctx context.Context, p protocol.ID) (mesh.Stream, error) {
		stream, err := asLogin(host, firstUID).open(ctx, p)
		return &alteringStream{Stream: stream}, err
	}}
	_, err := c.Submit(t.Context(), withModel(t, script(0, "true"), 'a', 2*files.ChunkSize))
	if err == nil || !strings.Contains(err.Error(), files.ErrMismatch.Error()) {
		t.Errorf("got %v", err)
	}
}

func TestARedirectToThePeerItselfDoesNotMakeALoginItsOwner(t *testing.T) {
	t.Parallel()
	p := startPool(t)
	host, confused := p.add(t, 0, withSocket(t)), p.peers[0]
	job := unkept(script(0, "true"))
	job.Queue = true
	id := must(host.Submit(t.Context(), job))(t)
	key := must(host.logins.Named(fmt.Sprint("uid:", firstUID)))(t)
	answerJobs(t, confused, func(asked *wire.Request, reply func(*wire.Reply)) error {
		if asked.GetGlance() == nil {
			reply(&wire.Reply{Kind: &wire.Reply_Redirect{Redirect: &wire.Redirect{Leader: wire.PackPeer(host.self())}}})
			return nil
		}
		seen := sightingOf(id, host, true)
		seen.GetSighting().GetSummary().Submitter = string(key)
		reply(seen)
		return nil
	})
	wantFailure(t, asLogin(host, firstUID).Cancel(t.Context(), id), ErrInvalid, "unknown job")
}

func TestASocketIsRefusedWhereItCannotServe(t *testing.T) {
	t.Parallel()
	taken := startPool(t).add(t, 0, withSocket(t)).settings.Socket
	file := filepath.Join(t.TempDir(), "file")
	must(0, os.WriteFile(file, []byte("kept"), 0o600))(t)
	for cause, change := range map[string]func(*Config){
		"open fleet":                func(c *Config) { c.SwarmKey = nil },
		"lasting peer":              func(c *Config) { c.Transient = true },
		"another process serves it": func(c *Config) { c.Socket = taken },
		"is not a socket":           func(c *Config) { c.Socket = file },
	} {
		config := peerConfig(t, "host", 0)
		config.SwarmKey = NewSwarmKey()
		withSocket(t)(&config)
		change(&config)
		_, err := Start(t.Context(), config)
		wantFailure(t, err, ErrInvalid, "--socket", cause)
	}
	wantFile(t, "kept", file)
	must(ConnectSocket(t.Context(), taken))(t)
}

func FuzzALoginsRequests(f *testing.F) {
	const secret = "the owner's secret"
	config := peerConfig(f, "fuzzed", 0)
	config.SwarmKey, config.Allow = NewSwarmKey(), []string{AllowMembers}
	withSocket(f)(&config)
	host, job := startPeer(f, config), script(0, "true")
	job.Name, job.Queue = secret, true
	id := must(host.Submit(f.Context(), job))(f)
	for _, request := range []*wire.Request{
		{Kind: &wire.Request_List{}}, {Kind: &wire.Request_ListFleet{}}, {Kind: &wire.Request_Glance{}}, {Kind: &wire.Request_Cancel{}},
		{Kind: &wire.Request_Latest{}}, {Kind: &wire.Request_Status{}, Redirects: true, SettlesForCopy: true}, {Kind: &wire.Request_Submit{}},
		{Kind: &wire.Request_Follow{}, Delegation: must(spec.Delegate(host.ownerKey, host.owner, host.owner))(f)},
	} {
		f.Add(uint8(len(id)), must(proto.Marshal(request))(f))
	}
	f.Fuzz(func(t *testing.T, digits uint8, data []byte) {
		request := &wire.Request{}
		// A draft would run a made-up command, and keepers would be dialled at made-up addresses.
		if proto.Unmarshal(data, request) != nil || request.GetDraft() != nil || len(request.GetKeepers()) > 0 || bytes.Contains(data, []byte(secret)) {
			t.Skip()
		}
		request.Job = cmp.Or(request.GetJob(), id[:min(int(digits), len(id))])
		_ = asLogin(host, firstUID).ask(t.Context(), request, func(_ *wire.Exchange, reply *wire.Reply) error {
			if bytes.Contains(must(proto.Marshal(reply))(t), []byte(secret)) {
				t.Errorf("%v got %v", request, reply)
			}
			return nil
		})
		if s := must(host.Status(t.Context(), id))(t); s.State != Queued {
			t.Fatalf("after %v the owner's job is %s", request, s.State)
		}
	})
}
