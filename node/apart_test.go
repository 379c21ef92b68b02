//go:build unix

package node

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"github.com/orthant/orthant/node/internal/dashboard"
	"github.com/orthant/orthant/node/internal/files"
	"github.com/orthant/orthant/node/internal/jobs/keeper/post"
	"github.com/orthant/orthant/node/internal/jobs/ledger"
	"github.com/orthant/orthant/node/internal/jobs/spec"
	"github.com/orthant/orthant/node/internal/jobs/usage"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/node/internal/mesh"
	"github.com/orthant/orthant/node/internal/routine"
)

// neighbours is a fleet with an authority, in which only the machine has cores. FirstToo is another device of the first user's.
type neighbours struct {
	admin, machine, first, firstToo, second *Node
}

func startNeighbours(t testing.TB) *neighbours {
	config := peerConfig(t, "admin", 0)
	config.Sandbox = SandboxOff
	must(Init(config, "admin"))(t)
	n := &neighbours{admin: startPeer(t, config)}
	join := func(name string, cores float64, as Invitation) *Node {
		config := peerConfig(t, name, cores)
		config.Sandbox, config.Join = SandboxOff, must(n.admin.InviteMember(t.Context(), as))(t)
		return startPeer(t, config)
	}
	n.machine = join("machine", 2, Invitation{Role: RoleMachine})
	n.first, n.firstToo = join("first", 0, Invitation{Role: RoleUser, Name: "first"}), join("first-too", 0, Invitation{Role: RoleUser, Name: "first"})
	n.second = join("second", 0, Invitation{Role: RoleUser, Name: "second"})
	for _, member := range []*Node{n.machine, n.first, n.firstToo, n.second} {
		waitToSee(t, member.Client, "admin", "first", "first-too", "machine", "second")
	}
	return n
}

const privateText = "what only the first user has"

var privateEntry = files.Entry{Path: "private", Digest: sha256.Sum256([]byte(privateText)), Size: int64(len(privateText))}

func privateFile(t *testing.T) string {
	path := filepath.Join(t.TempDir(), privateEntry.Path)
	must(0, os.WriteFile(path, []byte(privateText), 0o600))(t)
	return path
}

func readingPrivate(t *testing.T, via string) Job {
	job := unkept(script(0, "cat private"))
	job.Via, job.Tasks[0].Inputs = via, []string{privateFile(t)}
	return job
}

// namingPrivate signs a job that lists the private file, which its submitter need not have.
func namingPrivate(t *testing.T, id string, submitter, requestManager *Node) *spec.Job {
	task := &wire.Task{Command: []string{"cat", "private"}, Inputs: []*wire.Input{spec.PackInput(privateEntry)}}
	draft := &wire.Job{Id: id, RequestManager: string(requestManager.mesh.ID()), TrustsMembers: true, Tasks: []*wire.Task{task}}
	must(0, spec.Complete(draft, nil))(t)
	return must(spec.Sign(submitter.ownerKey, draft, nil))(t)
}

func askAt(t *testing.T, from, to *Node, request *wire.Request) *wire.Reply {
	request.Delegation = must(spec.Delegate(from.ownerKey, from.mesh.ID(), to.mesh.ID()))(t)
	reply := &wire.Reply{}
	must(0, mesh.Receive(speak(t, from, to, wire.ControlProtocol, request), reply, wire.MaxMessage))(t)
	return reply
}

func wantDone(t *testing.T, n *Node, job Job) JobStatus {
	t.Helper()
	status := must(n.Run(t.Context(), job, WaitOptions{}))(t)
	if status.State != Done {
		t.Fatalf("got %+v", status)
	}
	return status
}

func TestADigestGetsAUserOnlyWhatThatUserHasSupplied(t *testing.T) {
	t.Parallel()
	n := startNeighbours(t)
	wantDone(t, n.first, readingPrivate(t, n.machine.ID()))

	for user, has := range map[*Node]bool{n.firstToo: true, n.second: false} {
		handed := namingPrivate(t, fmt.Sprintf("%x", sha256.Sum256([]byte(user.owner)))[:12], user, n.machine)
		if reply := askAt(t, user, n.machine, &wire.Request{UploadTry: 1, Kind: &wire.Request_Submit{Submit: handed.Signed}}); (reply.GetSummary() != nil) != has {
			t.Errorf("a job that %s handed on got %v", user.resources.Whole().Name, reply)
		}

		own := namingPrivate(t, absentJob, user, user)
		pass := must(spec.SignPass(user.ownerKey, own.Identity(), user.mesh.ID()))(t)
		refusalOn(t, speak(t, user, n.machine, wire.LeaseProtocol, &wire.Greeting{Job: own.Signed, Pass: pass, Epoch: 1}))
		s := speak(t, user, n.machine, wire.BlobsProtocol, &wire.BlobRequest{Job: own.Identity(), Pass: pass, Blobs: []*wire.WantedBlob{{Digest: privateEntry.Digest[:], Size: privateEntry.Size}}})
		// A malformed request ends the stream.
		must(0, mesh.Send(s, &wire.BlobRequest{Job: own.Identity(), Pass: pass, Blobs: []*wire.WantedBlob{{}}}))(t)
		if answer, _ := io.ReadAll(s); bytes.Contains(answer, []byte(privateText)) != has {
			t.Errorf("a pass for its own job got %s %q", user.resources.Whole().Name, answer)
		}
	}

	// The second user's peer now sends no file, as if it had only ever known the digest.
	var askedFor sync.Map
	n.second.mesh.Handle(wire.BlobsProtocol, func(_ peer.ID, s mesh.Stream) {
		request := &wire.BlobRequest{}
		_ = mesh.Receive(s, request, wire.MaxSmallMessage)
		askedFor.Store(strings.TrimPrefix(request.GetJob(), string(n.second.owner)), true)
	})
	path := privateFile(t)
	for kind, give := range map[string]func(*Task){
		"input":  func(task *Task) { task.Inputs = []string{path} },
		"shared": func(task *Task) { task.Shared = []string{path} },
		"stdin":  func(task *Task) { task.Stdin, task.Command = path, []string{"cat"} },
		"own": func(task *Task) {
			task.Items, task.Inputs = []Item{{Text: "private"}}, []string{filepath.Join(filepath.Dir(path), "{}")}
		},
	} {
		job := unkept(script(0, "cat private"))
		give(&job.Tasks[0])
		id := must(n.second.Submit(t.Context(), job))(t)
		status := waitForStatus(t, n.second.Client, id, func(s JobStatus) bool {
			_, asked := askedFor.Load(id)
			return asked || s.State == Done
		})
		if must(0, n.second.Cancel(t.Context(), id))(t); status.State == Done {
			t.Errorf("as %s, the machine took the file from its cache", kind)
		}
	}
}

func TestCachedResultsAndProductsServeAllOfAUsersDevicesAndNobodyElse(t *testing.T) {
	t.Parallel()
	n := startNeighbours(t)
	pipeline := func(via, last string) Job {
		return Job{Via: via, Keepers: 1, Tasks: []Task{
			{Name: "make", Command: []string{"sh", "-c", "echo made > made"}, Outputs: []string{"made"}, Temporary: true, Cache: true},
			{Name: "use", Command: []string{"sh", "-c", "grep made make/1/made; " + last}, After: []string{"make"}, Cache: true},
		}}
	}
	n.firstToo.Close()
	peerless := startPeer(t, Config{Dir: string(n.firstToo.way.Folder), Transient: true, Bootstrap: n.machine.Addrs()})
	for _, step := range []struct {
		who    string
		by     *Node
		job    Job
		cached [2]bool
	}{
		{"the first user", n.first, pipeline(n.machine.ID(), "true"), [2]bool{false, false}},
		{"its other device, with no peer", peerless, pipeline("", "true"), [2]bool{true, true}},
		{"that device, with a new last stage", peerless, pipeline("", ":"), [2]bool{true, false}},
		{"the second user", n.second, pipeline(n.machine.ID(), "true"), [2]bool{false, false}},
	} {
		got := wantDone(t, step.by, step.job).Subtasks
		// A product that the other device could not use would be made again.
		if [2]bool{got[0].Cached, got[1].Cached} != step.cached || got[0].Cached && got[0].Attempts > 0 {
			t.Errorf("%s got %+v", step.who, got)
		}
	}
}

func TestPartOfAnIDDoesNotShowAnotherUsersJob(t *testing.T) {
	t.Parallel()
	n := startNeighbours(t)
	id := wantDone(t, n.first, readingPrivate(t, n.machine.ID())).ID
	status := func(prefix string) string {
		return askAt(t, n.second, n.machine, &wire.Request{Job: prefix, Kind: &wire.Request_Status{}}).String()
	}
	if held, absent := status(id[:11]), status(absentJob[:11]); held != absent {
		t.Errorf("the start of its ID gets %s, and any other %s", held, absent)
	}
}

func TestNoMembersDashboardShowsWhatAUserWrote(t *testing.T) {
	t.Parallel()
	n := startNeighbours(t)
	id := must(n.first.Run(t.Context(), Job{Name: "secret", Via: n.machine.ID(), Tasks: []Task{
		{Name: "secret1", Items: []Item{{Text: "secret"}}, Grid: []Parameter{{"secret", []string{"secret"}}}, Command: []string{"secret"}},
		{Name: "secret2", After: []string{"secret1"}, Command: []string{"true"}},
		{Name: "secret3", Command: []string{"echo", "secret"}, Outputs: []string{"secret"}, Required: []string{"secret*"}},
	}}, WaitOptions{}))(t).ID
	for name, member := range map[string]*Node{"admin": n.admin, "machine": n.machine, "first": n.first, "second": n.second} {
		views := member.dashboardViews(&dashboard.Machines{Table: member.member.Table, Lookup: member.lookup})
		var shown []byte
		for _, view := range views {
			body, err := view(t.Context(), url.Values{"id": {id}})
			shown = fmt.Append(append(shown, body...), err)
		}
		if bytes.Contains(shown, []byte("secret")) || bytes.Contains(shown, []byte("its program was not found")) == (name == "second") {
			t.Errorf("%s shows %s", name, shown)
		}
		if found, _ := views["subtasks"](t.Context(), url.Values{"id": {id}, "q": {"secret"}}); name != "second" && !bytes.Contains(found, []byte(`"matching":0`)) {
			t.Errorf("a search at %s finds %s", name, found)
		}
	}
}

func TestOnlyHostsAndItsUserLearnTheIDOfARunningJob(t *testing.T) {
	t.Parallel()
	n := startNeighbours(t)
	id := must(n.first.Submit(t.Context(), unkept(script(0, "sleep 300"))))(t)
	for asker, want := range map[*Node]string{n.admin: id, n.machine: id, n.firstToo: id, n.second: ""} {
		var running []usage.Running
		waitUntil(t, func() error {
			for _, report := range must(asker.tiers.usage.Ask(t.Context(), 0, 0))(t).Answered {
				if running = report.Running; len(running) > 0 {
					return nil
				}
			}
			return errors.New("nothing runs")
		})
		if !slices.Equal(running, []usage.Running{{Job: want, User: "first", Commands: 1}}) {
			t.Errorf("%s learns %+v", asker.settings.Machine.Name, running)
		}
	}
}

func TestAKeepersListShowsARunningJobGrowOlder(t *testing.T) {
	t.Parallel()
	n := startNeighbours(t)
	must(0, n.firstToo.Close())(t) // It could be a keeper in the machine's place.
	id := must(n.first.Submit(t.Context(), script(0, "sleep 300")))(t)
	waitForStatus(t, n.first.Client, id, keptByThree)
	age := must(n.first.Status(t.Context(), id))(t).Seconds
	if listed := must(n.machine.FleetJobs(t.Context()))(t).Jobs; len(listed) != 1 || listed[0].Seconds < age {
		t.Errorf("after %v s the keeper lists %+v", age, listed)
	}
}

func TestUsageNamesACertifiedMachineThatIsOff(t *testing.T) {
	t.Parallel()
	config := peerConfig(t, "admin", 0)
	config.Sandbox = SandboxOff
	must(Init(config, "admin"))(t)
	admin, machine := startPeer(t, config), peerConfig(t, "off", 1)
	machine.Sandbox, machine.Join = SandboxOff, must(admin.InviteMember(t.Context(), Invitation{Role: RoleMachine}))(t)
	must(Join(t.Context(), machine))(t)
	if used := must(admin.FleetUsage(t.Context(), 0))(t); used.Machines != 1 || used.Silent != 1 || len(used.Missing) != 1 || used.Missing[0].Name != "off" {
		t.Errorf("got %+v", used)
	}
}

func TestAUsersPeerGetsNoPartInAnotherUsersJob(t *testing.T) {
	t.Parallel()
	n := startNeighbours(t)
	_, err := n.first.Submit(t.Context(), readingPrivate(t, n.second.Addrs()[0]))
	wantFailure(t, err, ErrInvalid, "no machine of this fleet")

	misled := signedJob(t, n.first, n.second, "true")
	wantRefusal(t, speak(t, n.second, n.machine, wire.LeaseProtocol, &wire.Greeting{Job: misled.Signed}), "neither a machine")
	wantRefusal(t, speak(t, n.second, n.machine, wire.ManageProtocol, &wire.Appointment{Job: misled.Signed}), "neither a machine")

	// A keeper shows its roster to any peer that the job trusts, and that asks.
	job := script(0, "sleep 300")
	job.Via = n.machine.ID()
	id := must(n.first.Submit(t.Context(), job))(t)
	waitForStatus(t, n.first.Client, id, keptByThree)
	answers := make(chan *wire.Envelope, 1)
	n.second.mesh.Handle(wire.KeepProtocol, func(_ peer.ID, s mesh.Stream) {
		if request := new(wire.KeepRequest); mesh.Receive(s, request, wire.MaxMessage) == nil && request.GetMail() != nil {
			post.ServeMail(s, func(envelope *wire.Envelope) bool { routine.Offer(answers, envelope); return false })
		}
	})
	mail := speak(t, n.second, n.machine, wire.KeepProtocol, &wire.KeepRequest{Kind: &wire.KeepRequest_Mail{}})
	must(0, mesh.Send(mail, &wire.Envelope{Job: id, Asks: true}))(t)
	if answer := <-answers; !answer.GetAbsent() {
		t.Errorf("the second user was told %v", answer)
	}
	must(0, n.first.Cancel(t.Context(), id))(t)
}

func TestAJobWithTheIDOfAnothersLeadsNobodyToThat(t *testing.T) {
	t.Parallel()
	n := startNeighbours(t)
	id := wantDone(t, n.first, readingPrivate(t, n.machine.ID())).ID
	twin := namingPrivate(t, id, n.second, n.second)
	invite := func(to *Node, submitter peer.ID) *wire.Acceptance {
		summary := ledger.NewSummary(twin, time.Now())
		summary.Submitter = string(submitter)
		invitation, answer := &wire.Invitation{Header: &wire.Header{Job: twin.Signed, Durable: true}, Summary: summary}, &wire.Acceptance{}
		must(0, mesh.Receive(speak(t, n.second, to, wire.KeepProtocol, &wire.KeepRequest{Kind: &wire.KeepRequest_Invitation{Invitation: invitation}}), answer, wire.MaxSmallMessage))(t)
		return answer
	}
	if holder, posing := invite(n.machine, n.second.owner), invite(n.admin, n.first.owner); holder.GetRefusal() == "" || posing.GetRefusal() == "" {
		t.Errorf("the job's holder answers %v, and an invitation in the first user's name gets %v", holder, posing)
	}
	var output bytes.Buffer
	if must(0, n.first.Logs(t.Context(), id, LogOptions{Stdout: &output}))(t); output.String() != privateText {
		t.Errorf("the first user's job now has the output %q", &output)
	}
}

func TestAPeerDoesNotFollowAUsersRedirectInItsOwnName(t *testing.T) {
	t.Parallel()
	n := startNeighbours(t)
	id := must(n.second.Submit(t.Context(), script(0, "sleep 300")))(t)
	waitForStatus(t, n.second.Client, id, keptByThree)
	// The admin may read every job, and the leader could send it on to another user's with this ID.
	if reply := askAt(t, n.second, n.admin, &wire.Request{Job: id, Kind: &wire.Request_Status{}}); reply.GetRedirect() == nil {
		t.Errorf("got %v", reply)
	}
	must(0, n.second.Cancel(t.Context(), id))(t)
}

func TestUnfinishedJobsKeepTheirInputsWhenAPeerBeginsAndStopsKeepingUsersApart(t *testing.T) {
	t.Parallel()
	p := startPool(t, 0, 0)
	var ids []string
	for _, user := range p.peers {
		job := readingPrivate(t, p.peers[0].ID())
		job.Queue = true
		ids = append(ids, must(user.Submit(t.Context(), job))(t))
	}
	config := p.configs[0]
	config.Listen = []string{p.peers[0].mesh.Listening()[0].String()}
	common := files.OpenCache(filepath.Join(config.Dir, cacheFolder), 1<<20)
	restart := func(sandbox SandboxMode, cores float64) {
		must(0, p.peers[0].Close())(t)
		config.Sandbox, config.Machine = sandbox, peerConfig(t, "p0", cores).Machine
		p.peers[0] = startPeer(t, config)
	}
	restart(SandboxOn, 0)
	for _, view := range []*files.Cache{common, common.Of(p.peers[1].ID()), common.Of(p.peers[2].ID())} {
		must(0, view.Check([]files.Entry{privateEntry}))(t)
	}

	// This stands for a job whose inputs were never supplied. A later start gives it nothing.
	must(0, os.Remove(common.Of(p.peers[2].ID()).Path(privateEntry.Digest)))(t)
	if restart(SandboxOn, 0); common.Of(p.peers[2].ID()).Has(privateEntry.Digest, privateEntry.Size) {
		t.Error("a job took its input from the common view again")
	}

	must(0, os.Remove(common.Path(privateEntry.Digest)))(t)
	restart(SandboxOff, 1)
	if status := must(p.peers[1].Wait(t.Context(), ids[1], WaitOptions{}))(t); status.State != Done {
		t.Errorf("got %+v", status)
	}
}

func FuzzANamedUsersRequests(f *testing.F) {
	n, job := startNeighbours(f), unkept(script(0, "true"))
	job.Name, job.Queue, job.Via, job.Tasks[0].Need = privateText, true, n.machine.ID(), "cpu=64"
	id := must(n.first.Submit(f.Context(), job))(f)
	for _, request := range []*wire.Request{
		{Kind: &wire.Request_List{}}, {Kind: &wire.Request_ListFleet{}}, {Kind: &wire.Request_Glance{}}, {Kind: &wire.Request_TakeOver{}},
		{Kind: &wire.Request_Cancel{}}, {Kind: &wire.Request_CancelSome{}}, {Kind: &wire.Request_Retry{}}, {Kind: &wire.Request_RetrySome{}},
		{Kind: &wire.Request_Latest{}}, {Kind: &wire.Request_Follow{}}, {Kind: &wire.Request_Status{}, SettlesForCopy: true}, {Kind: &wire.Request_Preview{}},
	} {
		f.Add(uint8(0), must(proto.Marshal(request))(f))
		f.Add(uint8(len(id)), must(proto.Marshal(request))(f))
	}
	f.Fuzz(func(t *testing.T, digits uint8, data []byte) {
		request := &wire.Request{}
		// Keepers would be dialled at made-up addresses, if a guard failed.
		if proto.Unmarshal(data, request) != nil || len(request.GetKeepers()) > 0 || bytes.Contains(data, []byte(privateText)) {
			t.Skip()
		}
		request.Job = cmp.Or(request.GetJob(), id[:min(int(digits), len(id))])
		request.Delegation = must(spec.Delegate(n.second.ownerKey, n.second.mesh.ID(), n.machine.mesh.ID()))(t)
		if answer, _ := io.ReadAll(speak(t, n.second, n.machine, wire.ControlProtocol, request)); bytes.Contains(answer, []byte(privateText)) {
			t.Errorf("%v got %q", request, answer)
		}
		if s := must(n.machine.Status(t.Context(), id))(t); s.State != Queued {
			t.Fatalf("after %v the first user's job is %s", request, s.State)
		}
	})
}
