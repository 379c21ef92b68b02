//go:build unix

package node

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/orthant/orthant/node/internal/state"
	"github.com/orthant/orthant/node/internal/token"
)

// The addresses that the folders remember are on loopback, and nothing listens there.
func TestAFleetOfTheSecondReleaseOpensWhole(t *testing.T) {
	t.Parallel()
	fleet := t.TempDir()
	must(0, os.CopyFS(fleet, os.DirFS("testdata/state-v2")))(t)
	var bootstrap []string
	reopen := func(name string, cores float64) *Node {
		config := peerConfig(t, name, cores, bootstrap...)
		config.Dir, config.Sandbox = filepath.Join(fleet, name), SandboxOff
		n := startPeer(t, config)
		bootstrap = append(bootstrap, n.Addrs()...)
		return n
	}
	admin, one, _, idle, user := reopen("admin", 0), reopen("one", 2), reopen("two", 2), reopen("idle", 2), reopen("user", 0)
	waitToSee(t, user.Client, "admin", "idle", "one", "two", "user")

	var members []string
	for _, m := range must(user.Members(t.Context()))(t) {
		members = append(members, fmt.Sprint(m.Name, " ", m.Role, " ", m.RevokedBy))
	}
	if want := []string{"admin admin ", "first user ", "idle machine ", "one machine ", "root user ", "second user admin", "two machine "}; !slices.Equal(slices.Sorted(slices.Values(members)), want) {
		t.Errorf("the members are %q", members)
	}
	if logins := must(one.way.Folder.Logins())(t); !slices.Equal(logins, []string{"root"}) || !idle.duty.Drained() {
		t.Errorf("the logins are %v, and idle is drained: %v", logins, idle.duty.Drained())
	}
	invited := must(token.Parse(string(must(os.ReadFile(filepath.Join(fleet, "token.txt")))(t))))(t)
	if open := must(admin.way.Folder.Invitations())(t); len(open) != 6 || invited.Fleet != admin.guard.Fleet() || !bytes.Equal(invited.SwarmKey, admin.way.SwarmKey) {
		t.Errorf("the invitations are %+v, and the token is %+v", open, invited)
	}

	const ended, unfinished = "aefa91862a29", "44afb3596be7"
	if visit := must(state.Folder(filepath.Join(fleet, "user")).Visit(ended))(t); !bytes.Equal(visit.SwarmKey, admin.way.SwarmKey) {
		t.Errorf("the way to the job is %+v", visit)
	}
	results := t.TempDir()
	status := must(user.Wait(t.Context(), ended, WaitOptions{Results: results}))(t)
	if collected, _ := os.ReadFile(filepath.Join(results, "2", "out")); string(collected) != "file 2\n" || status.User != "first" || *status.Subtasks[2].ExitCode != 3 {
		t.Errorf("the job that had ended gives %+v and %q", status, collected)
	}

	// Its last command ends only if it starts with its checkpoint.
	var output bytes.Buffer
	status = must(user.Wait(t.Context(), unfinished, WaitOptions{Stdout: &output}))(t)
	if output.String() != "product 1\nproduct 2\ncheckpoint\n" || status.Counts != (Counts{Done: 4}) || status.Subtasks[2].Attempts != 1 {
		t.Errorf("the job that was unfinished gives %+v and %q", status, &output)
	}

	again := must(user.Run(t.Context(), Job{Via: one.ID(), Tasks: []Task{{
		Name: "make", Array: &Range{First: 1, Last: 2}, Outputs: []string{"out"}, Cache: true,
		Command: []string{"sh", "-c", "echo file {} > out; test {} != 3 || exit 3"},
	}}}, WaitOptions{}))(t)
	if !again.Subtasks[0].Cached || !again.Subtasks[1].Cached {
		t.Errorf("the cached results give %+v", again)
	}
	if used := must(user.FleetUsage(t.Context(), 0))(t); len(used.Users) != 1 || used.Users[0].User != "first" || used.Users[0].Subtasks < 7 {
		t.Errorf("the usage is %+v", used)
	}
}
