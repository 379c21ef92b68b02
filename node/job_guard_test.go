//go:build unix

package node

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	"google.golang.org/protobuf/proto"

	"github.com/orthant/orthant/node/internal/jobs/spec"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/node/internal/mesh"
	"github.com/orthant/orthant/scheduler/job"
)

// speak opens a stream by hand, as a tier that does not follow the rules might.
func speak(t testing.TB, from, to *Node, p protocol.ID, first proto.Message) mesh.Stream {
	t.Helper()
	s := must(from.mesh.Open(t.Context(), to.self(), p))(t)
	t.Cleanup(func() { s.Close() })
	must(0, mesh.Send(s, first))(t)
	return s
}

func refusalOn(t testing.TB, s mesh.Stream) string {
	t.Helper()
	answer := &wire.Answer{}
	must(0, mesh.Receive(s, answer, wire.MaxSmallMessage))(t)
	return answer.GetRefusal().GetDetail()
}

func signedJob(t testing.TB, submitter, requestManager *Node, command ...string) *spec.Job {
	t.Helper()
	draft := &wire.Job{Id: "0123456789ab", RequestManager: string(requestManager.mesh.ID()), TrustsMembers: true, Tasks: []*wire.Task{{Command: command}}}
	must(0, spec.Complete(draft, nil))(t)
	return must(spec.Sign(submitter.ownerKey, draft, nil))(t)
}

func wantRefusal(t testing.TB, s mesh.Stream, words string) {
	t.Helper()
	if got := refusalOn(t, s); got == "" || !strings.Contains(got, words) {
		t.Errorf("the refusal is %q, want one with %q", got, words)
	}
}

func TestAJobAlteredByItsManagerIsRefused(t *testing.T) {
	t.Parallel()
	p := startPool(t, 1, 1)
	submitter, manager, node := p.peers[0], p.peers[1], p.peers[2]
	j := signedJob(t, submitter, manager, "echo", "harmless")
	altered := proto.CloneOf(j.Signed)
	altered.Body = bytes.Replace(altered.GetBody(), []byte("harmless"), []byte("harmful!"), 1)

	wantRefusal(t, speak(t, manager, node, wire.LeaseProtocol, &wire.Greeting{Job: altered}), "altered")
	wantRefusal(t, speak(t, manager, node, wire.ManageProtocol, &wire.Appointment{Job: altered}), "altered")
	wantRefusal(t, speak(t, submitter, node, wire.LeaseProtocol, &wire.Greeting{Job: j.Signed}), "another request manager")
	if refusal := refusalOn(t, speak(t, manager, node, wire.LeaseProtocol, &wire.Greeting{Job: j.Signed})); refusal != "" {
		t.Errorf("the job as signed is refused: %s", refusal)
	}
}

func TestAPeerWithNoAllowRunsAndManagesNothingForOthers(t *testing.T) {
	t.Parallel()
	private := startPeer(t, peerConfig(t, "private", 2))
	other := startPeer(t, peerConfig(t, "other", 2, private.Addrs()...))
	j := signedJob(t, other, other, "true")
	wantRefusal(t, speak(t, other, private, wire.LeaseProtocol, &wire.Greeting{Job: j.Signed}), "--allow")
	wantRefusal(t, speak(t, other, private, wire.ManageProtocol, &wire.Appointment{Job: j.Signed}), "--allow")
	handed := script(0, "true")
	handed.Via = private.Addrs()[0]
	_, err := other.Submit(t.Context(), handed)
	wantFailure(t, err, ErrNoMachine, "--allow "+other.ID())
	if jobs := must(other.Jobs(t.Context()))(t); len(jobs) != 0 {
		t.Errorf("a refused job is listed: %+v", jobs)
	}
}

func TestAGrantServesOneManagerOnOneNodeOnce(t *testing.T) {
	t.Parallel()
	p := startPool(t, 1, 1)
	requestManager, manager, node := p.peers[0], p.peers[1], p.peers[2]
	j := signedJob(t, requestManager, requestManager, "true")
	refusalOn(t, speak(t, requestManager, node, wire.LeaseProtocol, &wire.Greeting{Job: j.Signed, Epoch: 1}))
	grant := func(signer, on *Node, epoch uint64, age time.Duration) *wire.Signed {
		g := spec.Grant{Session: job.Session{Job: j.Hash, Epoch: epoch}, Manager: manager.mesh.ID(), Node: on.mesh.ID()}
		return must(spec.SignGrant(signer.ownerKey, g, time.Now().Add(-age)))(t)
	}

	good := grant(requestManager, node, 2, 23*time.Hour)
	wantRefusal(t, speak(t, requestManager, node, wire.WorkProtocol, good), "other peers")
	if refusal := refusalOn(t, speak(t, manager, node, wire.WorkProtocol, good)); refusal != "" {
		t.Fatalf("a good grant is refused: %s", refusal)
	}
	wantRefusal(t, speak(t, manager, node, wire.WorkProtocol, good), "used")
	wantRefusal(t, speak(t, manager, node, wire.WorkProtocol, grant(manager, node, 3, 0)), "not from the job's request manager")
	wantRefusal(t, speak(t, manager, node, wire.WorkProtocol, grant(requestManager, manager, 4, 0)), "other peers")
	wantRefusal(t, speak(t, manager, node, wire.WorkProtocol, grant(requestManager, node, 5, 26*time.Hour)), "expired")
}

func TestOnlyItsSubmitterCanTouchAJobThatWasHandedOn(t *testing.T) {
	t.Parallel()
	submitter, other := startPeer(t, peerConfig(t, "submitter", 0)), startPeer(t, peerConfig(t, "other", 0))
	config := peerConfig(t, "keeper", 1)
	config.Allow = []string{submitter.ID(), other.ID()}
	keeper := startPeer(t, config)
	handed := script(0, "sleep 300")
	handed.Via = keeper.Addrs()[0]
	id := must(submitter.Submit(t.Context(), handed))(t)
	own := must(spec.Delegate(other.ownerKey, other.mesh.ID(), keeper.mesh.ID()))(t)
	borrowed := must(spec.Delegate(submitter.ownerKey, submitter.mesh.ID(), keeper.mesh.ID()))(t)
	for _, request := range []*wire.Request{
		{Job: id, Kind: &wire.Request_Cancel{}},
		{Job: id, Kind: &wire.Request_Cancel{}, Delegation: own},
		{Job: id, Kind: &wire.Request_Cancel{}, Delegation: borrowed},
		{Job: id, Kind: &wire.Request_Status{}, Delegation: own},
		{Job: id, Kind: &wire.Request_TakeOver{}, Delegation: own},
		{Kind: &wire.Request_List{}, Delegation: own},
		{Kind: &wire.Request_ListFleet{}, Delegation: own},
		{Kind: &wire.Request_Draft{Draft: &wire.Draft{Job: &wire.Job{Tasks: []*wire.Task{{Command: []string{"true"}}}}}}, Delegation: own},
	} {
		reply := &wire.Reply{}
		if err := mesh.Receive(speak(t, other, keeper, wire.ControlProtocol, request), reply, wire.MaxMessage); err != nil || reply.GetFault() == nil {
			t.Errorf("%T got %v, %v", request.GetKind(), reply, err)
		}
	}
	waitForStatus(t, submitter.Client, id, func(s JobStatus) bool { return s.State == Running })
	must(0, submitter.Cancel(t.Context(), id))(t)
}

func TestAResultThatLeadsOutOfItsFolderIsRefused(t *testing.T) {
	t.Parallel()
	for name, header := range map[string]tar.Header{
		"dots":    {Typeflag: tar.TypeReg, Name: "../../escaped"},
		"symlink": {Typeflag: tar.TypeSymlink, Name: "escaped", Linkname: "/"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p, top := startPool(t, 1), t.TempDir()
			p.peers[1].mesh.Handle(wire.FilesProtocol, func(_ peer.ID, s mesh.Stream) {
				_ = mesh.Receive(s, &wire.FileRequest{}, wire.MaxSmallMessage)
				archive := tar.NewWriter(s)
				for _, h := range []tar.Header{{Typeflag: tar.TypeReg, Name: "stdout"}, {Typeflag: tar.TypeReg, Name: "stderr"}, header} {
					_ = archive.WriteHeader(&h)
				}
				archive.Close()
			})
			collecting := script(0, "touch made")
			collecting.Tasks[0].Outputs = []string{"*"}
			status := must(p.peers[0].Run(t.Context(), collecting, WaitOptions{Results: filepath.Join(top, "a", "results")}))(t)
			if s := status.Subtasks[0]; s.State != Failed || !strings.Contains(s.Cause, "escaped") {
				t.Errorf("got %+v", s)
			}
			_ = filepath.WalkDir(top, func(path string, entry fs.DirEntry, _ error) error {
				if !entry.IsDir() {
					t.Errorf("%s was written", path)
				}
				return nil
			})
		})
	}
}

func TestAJobGetsPastAPeerThatTakesItsStreamsAndBabbles(t *testing.T) {
	t.Parallel()
	p := startPool(t, 1, 2)
	babble := func(_ peer.ID, s mesh.Stream) {
		_, _ = mesh.ReadFrame(s, wire.MaxMessage)
		far := &wire.Start{Attempt: &wire.Attempt{Subtask: 1 << 31, Number: 1 << 31}, Task: 1 << 31}
		for _, message := range []proto.Message{
			&wire.Answer{Held: &wire.Attempts{Subtasks: []uint32{1 << 30, 7}, Numbers: []uint32{1}}},
			&wire.FromNode{Kind: &wire.FromNode_Started{Started: far}},
			&wire.FromNode{Kind: &wire.FromNode_Result{Result: &wire.Result{Start: far, Outcome: 77}}},
			&wire.FromNode{Kind: &wire.FromNode_NeedsInputs{NeedsInputs: 1 << 31}},
			&wire.FromManager{Kind: &wire.FromManager_Enlist{Enlist: &wire.Enlistment{Node: &wire.Peer{Id: "nobody"}, Speed: -1}}},
			&wire.FromManager{Kind: &wire.FromManager_Returned{Returned: &wire.Attempts{Subtasks: []uint32{1 << 30}, Numbers: []uint32{0}}}},
		} {
			_ = mesh.Send(s, message)
		}
		_, _ = s.Write(bytes.Repeat([]byte{0xff}, 64))
	}
	for _, id := range []protocol.ID{wire.ManageProtocol, wire.LeaseProtocol, wire.WorkProtocol} {
		p.peers[1].mesh.Handle(id, babble)
	}
	status := must(p.peers[0].Run(t.Context(), script(30, "true"), WaitOptions{}))(t)
	if status.Counts.Done != 30 {
		t.Fatalf("got %+v", status.Counts)
	}
}

// FuzzJobStreams feeds each job protocol of a real peer with arbitrary bytes, after a first message that it accepts.
func FuzzJobStreams(f *testing.F) {
	n := startPeer(f, withFixedKey(f, peerConfig(f, "fuzzed", 1)))
	j := signedJob(f, n, n, "true")
	epoch := uint64(1)
	frames := func(messages ...proto.Message) []byte {
		var stream bytes.Buffer
		for _, message := range messages {
			_ = mesh.Send(&stream, message)
		}
		return stream.Bytes()
	}
	one := &wire.Attempts{Subtasks: []uint32{0}, Numbers: []uint32{1}}
	f.Add(uint8(0), frames(&wire.ToNode{Kind: &wire.ToNode_Fence{Fence: &wire.Fence{Epoch: 1}}}, &wire.ToNode{Kind: &wire.ToNode_Drop{Drop: one}}, &wire.ToNode{Kind: &wire.ToNode_Close{}}))
	f.Add(uint8(1), frames(&wire.Order{Want: 1}, &wire.Order{Start: one}))
	f.Add(uint8(2), frames(&wire.ToManager{Kind: &wire.ToManager_Lend{Lend: one}}, &wire.ToManager{Kind: &wire.ToManager_Recall{Recall: 1}}))
	f.Add(uint8(3), frames(&wire.FileRequest{JobHash: []byte(j.Hash), Kind: &wire.FileRequest_Pull{Pull: &wire.Attempt{Number: 1}}}))
	f.Add(uint8(4), frames(&wire.Request{Job: "0", Kind: &wire.Request_Follow{Follow: &wire.Follow{Output: true}}}))
	product := &wire.Product{Digest: make([]byte, 32), Size: 1, Fingerprint: make([]byte, 32)}
	products, holders := &wire.Products{Subtasks: []uint32{0}, Products: []*wire.Product{product}}, []*wire.Peer{{Id: string(n.mesh.ID())}}
	f.Add(uint8(0), frames(&wire.ToNode{Kind: &wire.ToNode_Retain{Retain: products}}, &wire.ToNode{Kind: &wire.ToNode_Release{Release: products}},
		&wire.ToNode{Kind: &wire.ToNode_Kept{Kept: true}}, &wire.ToNode{Kind: &wire.ToNode_Thaw{Thaw: one}}, &wire.ToNode{Kind: &wire.ToNode_Stop{Stop: one}}))
	f.Add(uint8(1), frames(&wire.Order{Want: 1, TakesNanos: []int64{1}, FillsGaps: true, Passable: true, ToGoNanos: 1}, &wire.Order{Release: 1}))
	f.Add(uint8(2), frames(
		&wire.ToManager{Kind: &wire.ToManager_Whereabouts{Whereabouts: &wire.Whereabouts{Subtasks: []uint32{0}, Sizes: []int64{1}, Holders: []uint32{0}, Nodes: []string{"n"}}}},
		&wire.ToManager{Kind: &wire.ToManager_Avoid{Avoid: &wire.Avoidance{Nodes: &wire.Nodes{Ids: []string{"n"}}}}},
		&wire.ToManager{Kind: &wire.ToManager_SetAside{SetAside: &wire.Nodes{Ids: []string{"n"}}}}, &wire.ToManager{Kind: &wire.ToManager_Lend{Lend: one}}))
	f.Add(uint8(3), frames(&wire.FileRequest{
		JobHash: []byte(j.Hash), Kind: &wire.FileRequest_Saving{Saving: &wire.Saving{Attempt: &wire.Attempt{Number: 1}, Product: product}}, Have: &wire.Prefix{Size: 1}, Compress: true,
	}))
	f.Add(uint8(3), frames(&wire.FileRequest{JobHash: []byte(j.Hash), Kind: &wire.FileRequest_GivenUp{GivenUp: &wire.GivenUp{Epoch: 1}}}))
	for _, source := range []*wire.Source{nil, {Product: product, Holders: holders}} {
		f.Add(uint8(5), frames(
			&wire.ToNode{Kind: &wire.ToNode_Briefing{Briefing: &wire.Briefing{Attempt: &wire.Attempt{Subtask: 1, Number: 1}, Source: source, Checkpoint: source, Versions: [][]byte{{1}}}}},
			&wire.ToNode{Kind: &wire.ToNode_Catalogue{Catalogue: &wire.Catalogue{Next: 1, Version: []byte{1}, Shelves: []*wire.Shelf{{Holders: holders, Products: products}}}}}))
	}
	f.Fuzz(func(t *testing.T, which uint8, data []byte) {
		epoch += 2
		if which%6 == 5 {
			brief(t, n, epoch, data)
			return
		}
		s := speak(t, n, n, wire.LeaseProtocol, &wire.Greeting{Job: j.Signed, Epoch: epoch})
		refusalOn(t, s)
		switch which % 6 {
		case 1:
			must(0, mesh.Send(s, &wire.ToNode{Kind: &wire.ToNode_Renew{}}))(t)
			grant := spec.Grant{Session: job.Session{Job: j.Hash, Epoch: epoch + 1}, Manager: n.mesh.ID(), Node: n.mesh.ID()}
			s = speak(t, n, n, wire.WorkProtocol, must(spec.SignGrant(n.ownerKey, grant, time.Now()))(t))
		case 2:
			s = speak(t, n, n, wire.ManageProtocol, &wire.Appointment{Job: j.Signed})
		case 3:
			s = must(n.open(t.Context(), wire.FilesProtocol))(t)
		case 4:
			// The owner's draft would run whatever command the fuzzer made up.
			if request := new(wire.Request); mesh.Receive(bytes.NewReader(data), request, len(data)) == nil && request.GetDraft() != nil {
				t.Skip()
			}
			s = must(n.open(t.Context(), wire.ControlProtocol))(t)
		}
		defer s.Close()
		_ = s.SetWriteDeadline(time.Now().Add(time.Second))
		_, _ = s.Write(data)
		_ = s.SetReadDeadline(time.Now().Add(time.Millisecond))
		_, _ = io.Copy(io.Discard, s)
		if _, err := n.Jobs(t.Context()); err != nil {
			t.Fatalf("the peer no longer answers: %v", err)
		}
	})
}

func TestADamagedRecordIsNamedAndSparesTheOtherJobs(t *testing.T) {
	t.Parallel()
	config := peerConfig(t, "keeper", 2)
	n := startPeer(t, config)
	whole := must(n.Run(t.Context(), script(3, "echo {}"), WaitOptions{}))(t)
	damaged := must(n.Run(t.Context(), script(3, "echo {}"), WaitOptions{}))(t)
	n.Close()
	path := filepath.Join(config.Dir, "jobs", damaged.ID, "record.db")
	content := must(os.ReadFile(path))(t)
	for i := 2 * os.Getpagesize(); i < len(content); i++ {
		content[i] = byte(i * 31)
	}
	must(0, os.WriteFile(path, content, 0o600))(t)

	n = startPeer(t, config)
	for range 2 {
		if _, err := n.Status(t.Context(), damaged.ID); err == nil || !strings.Contains(err.Error(), "damaged") {
			t.Errorf("got %v", err)
		}
	}
	if jobs := must(n.Jobs(t.Context()))(t); len(jobs) != 2 || jobs[0].State != Done || jobs[1].ID != damaged.ID || jobs[1].Problem == "" {
		t.Errorf("lists %+v", jobs)
	}
	var output bytes.Buffer
	if must(0, n.Logs(t.Context(), whole.ID, LogOptions{Stdout: &output}))(t); output.String() != "1\n2\n3\n" {
		t.Errorf("the other job's output is %q", &output)
	}
	wantFile(t, string(content), path)
}

// brief gives each message to a command of a new pipeline, which waits to hear where its files are.
func brief(t *testing.T, n *Node, serial uint64, messages []byte) {
	draft := &wire.Job{Id: fmt.Sprintf("%012x", serial), RequestManager: string(n.mesh.ID()), Tasks: []*wire.Task{
		{Name: "a", Command: []string{"true"}, Outputs: []string{"out"}},
		{Name: "b", Command: []string{"true"}, After: []string{"a"}, Checkpoints: []string{"state"}},
	}}
	must(0, spec.Complete(draft, nil))(t)
	j := must(spec.Sign(n.ownerKey, draft, nil))(t)
	lease := speak(t, n, n, wire.LeaseProtocol, &wire.Greeting{Job: j.Signed, Epoch: 1})
	answerOn(t, lease)
	must(0, lease.SetReadDeadline(time.Now().Add(fuzzPatience)))(t)
	must(0, mesh.Send(lease, &wire.ToNode{Kind: &wire.ToNode_Renew{}}))(t)
	grant := spec.Grant{Session: job.Session{Job: j.Hash, Task: j.FirstTaskOf(1), Epoch: 2}, Manager: n.mesh.ID(), Node: n.mesh.ID()}
	work := speak(t, n, n, wire.WorkProtocol, must(spec.SignGrant(n.ownerKey, grant, time.Now()))(t))
	answerOn(t, work)
	must(0, mesh.Send(work, &wire.Order{Want: 1}))(t)
	// No offer comes if an earlier input has left its command hanging.
	must(0, work.SetReadDeadline(time.Now().Add(fuzzPatience)))(t)
	for message := new(wire.ToOrderer); message.GetOffer() == 0; {
		must(0, mesh.Receive(work, message, wire.MaxSmallMessage))(t)
	}
	must(0, mesh.Send(work, &wire.Order{Start: &wire.Attempts{Subtasks: []uint32{1}, Numbers: []uint32{1}}}))(t)
	for message := new(wire.FromNode); message.GetNeedsBriefing() == nil; {
		must(0, mesh.Receive(lease, message, wire.MaxMessage))(t)
	}
	for unread, message := bytes.NewReader(messages), new(wire.ToNode); mesh.Receive(unread, message, len(messages)) == nil; {
		// A holder would be dialled at a made-up address.
		holders := slices.Concat(message.GetBriefing().GetSource().GetHolders(), message.GetBriefing().GetCheckpoint().GetHolders())
		for _, shelf := range message.GetCatalogue().GetShelves() {
			holders = append(holders, shelf.GetHolders()...)
		}
		for _, holder := range holders {
			holder.Addrs = nil
		}
		_ = mesh.Send(lease, message)
		// A catalogue counts only once it has been asked for.
		_ = lease.SetReadDeadline(time.Now().Add(2 * time.Millisecond))
		_, _ = io.Copy(io.Discard, lease)
	}
	_ = mesh.Send(lease, &wire.ToNode{Kind: &wire.ToNode_Close{}})
}
