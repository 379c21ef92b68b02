//go:build unix

package node

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/orthant/orthant/node/internal/address"
	"github.com/orthant/orthant/node/internal/jobs/tier"
	"github.com/orthant/orthant/node/internal/mesh"
	"github.com/orthant/orthant/overlay"
	"github.com/orthant/orthant/space"
)

func TestADesktopIsTheLastKeeperAndADrainedKeeperIsReplaced(t *testing.T) {
	t.Parallel()
	p := startPool(t, 2, 2)
	// It would otherwise be the first choice, being at another site.
	for _, n := range p.peers {
		config := n.settings.Config
		config.Machine.Labels = space.Labels{"site": "here"}
		must(n.Reconfigure(t.Context(), config))(t)
	}
	p.add(t, 2, func(c *Config) { c.Machine.Labels = space.Labels{tier.WhenIdleLabel: "yes"} })
	waitToSee(t, p.peers[0].Client, "p0", "p1", "p2", "p3")
	blocked, open := gate(t)
	job := script(1, blocked)
	job.Tasks[0].Need = "name=p1"
	id := must(p.peers[0].Submit(t.Context(), job))(t)
	keepers := func(s JobStatus) (names []string) {
		for _, k := range s.Keepers {
			names = append(names, k.Name)
		}
		return slices.Sorted(slices.Values(names))
	}
	if got := keepers(waitForStatus(t, p.peers[0].Client, id, keptByThree)); !slices.Equal(got, []string{"p0", "p1", "p2"}) {
		t.Errorf("the keepers are %v", got)
	}
	waitForStatus(t, p.peers[0].Client, id, func(s JobStatus) bool { return s.Counts.Running == 1 })
	if duty := must(p.peers[0].StandDown(t.Context(), "p1"))(t); duty.Running != 1 {
		t.Errorf("got %+v", duty)
	}
	waitForStatus(t, p.peers[0].Client, id, func(s JobStatus) bool { return slices.Equal(keepers(s), []string{"p0", "p2", "p3"}) })

	_, err := p.peers[0].AwaitDrained(t.Context(), "p1", func(Duty) { must(p.peers[1].Resume(t.Context(), ""))(t) })
	if err == nil || err.Error() != "p1 has been resumed, and takes work again" {
		t.Errorf("the wait ended with %v", err)
	}
	open()
	if s := must(p.peers[0].Wait(t.Context(), id, WaitOptions{}))(t); s.State != Done || s.Subtasks[0].Attempts != 1 {
		t.Errorf("got %+v", s)
	}
}

func TestWhatCannotBeWrittenOrReadLeavesAPeerSafe(t *testing.T) {
	t.Parallel()
	config := peerConfig(t, "a", 1)
	file := filepath.Join(config.Dir, "drained.json")
	must(0, os.WriteFile(file, []byte(`{"version":99}`), 0o600))(t)
	_, err := Start(t.Context(), config)
	wantFailure(t, err, ErrInvalid, "drained.json", "version 99")

	must(0, os.WriteFile(file, nil, 0o600))(t)
	n := startPeer(t, config)
	if info := must(n.Info(t.Context()))(t); info.OffDuty != overlay.Drained || info.Free[space.CPU] != 0 {
		t.Errorf("with a damaged file: %+v", info)
	}
	must(n.Resume(t.Context(), ""))(t)
	must(0, os.Mkdir(file+".new", 0o700))(t)
	if _, err := n.StandDown(t.Context(), ""); err == nil || must(n.Info(t.Context()))(t).OffDuty != "" {
		t.Errorf("a drain that could not be stored gave %v", err)
	}
}

func TestReconfigureTakesBackOverridesAndKeepsWhatIsFixed(t *testing.T) {
	t.Parallel()
	config := Config{Dir: t.TempDir(), Listen: []string{onLoopback}, Federation: "east", Sandbox: SandboxOn}
	n := startPeer(t, config)
	probed := must(n.Info(t.Context()))(t)

	changed := config
	must(0, changed.Machine.Set("name=other,cpu=4096,gpu=77,seats=2,os=plan9,sandbox=no,sandbox_error=none"))(t)
	changed.Consumable, changed.Trust = []string{"seats"}, []string{must(Identity(t.TempDir()))(t)}
	if fixed := must(n.Reconfigure(t.Context(), changed))(t); !slices.Equal(fixed, []string{"name", "gpu"}) {
		t.Errorf("these need a restart: %v", fixed)
	}
	found := must(n.Find(t.Context(), Query{Requirement: "cpu=4096 seats=2 os=plan9 federation=east"}))(t).Matches
	if len(found) != 1 || found[0].Name != probed.Name || found[0].Free["seats"] != 2 || found[0].Capacity[space.GPU] != probed.Capacity[space.GPU] {
		t.Errorf("found %+v", found)
	}
	waitUntil(t, func() error {
		if saved := must(n.way.Folder.Fleet())(t); !slices.Equal(address.IDTexts(saved.Trust), changed.Trust) {
			return fmt.Errorf("the folder remembers that it trusts %v", saved.Trust)
		}
		return nil
	})

	bad := config
	bad.Consumable = []string{"seats"}
	_, err := n.Reconfigure(t.Context(), bad)
	wantFailure(t, err, ErrInvalid, "seats")
	bad.Consumable, bad.Allow = nil, []string{AllowMembers}
	_, err = n.Reconfigure(t.Context(), bad)
	wantFailure(t, err, ErrInvalid, "swarm key")
	if info := must(n.Info(t.Context()))(t); info.Capacity[space.CPU] != 4096 || !slices.Contains(info.Trusted, changed.Trust[0]) {
		t.Errorf("after bad settings: %+v", info)
	}

	must(n.Reconfigure(t.Context(), config))(t)
	if info := must(n.Info(t.Context()))(t); !maps.Equal(info.Capacity, probed.Capacity) || !maps.Equal(info.Labels, probed.Labels) {
		t.Errorf("got %+v, want %+v", info, probed)
	}
}

func FuzzDutyOrder(f *testing.F) {
	f.Add([]byte(`{"action":"drain"}`))
	f.Add([]byte(`{"action":"drain","delegation":{"body":"AAAA","key":"AAAA"}}`))
	f.Add([]byte(`{"action":7`))
	n := startPeer(f, peerConfig(f, "a", 1))
	f.Fuzz(func(t *testing.T, order []byte) {
		s := must(n.open(t.Context(), "/orthant/duty/1"))(t)
		defer s.Close()
		go mesh.WriteFrame(s, order) //nolint:errcheck // the read shows any failure
		var answer struct{ Error *struct{ Text string } }
		must(0, json.Unmarshal(must(mesh.ReadFrame(s, findMethod.MaxFrame))(t), &answer))(t)
		if answer.Error == nil || n.duty.Off() != "" {
			t.Fatalf("it obeyed %q", order)
		}
	})
}
