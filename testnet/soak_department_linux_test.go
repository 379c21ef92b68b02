package testnet

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/orthant/orthant/node"
	"github.com/orthant/orthant/space"
)

const (
	departmentMachines = 8
	pipelineItems      = 12
	// A small cache is full by the end of the warm-up.
	soakCache = 4 << 20
	// keeperGap lets a job replace one keeper before it loses the next, since none promises to survive the loss of two.
	keeperGap = 20 * time.Second
)

// A department is a fleet with an authority, of lasting peers in this process.
type department struct {
	b   *testing.B
	dir string
	// crashes can kill any peer of this process.
	crashes  *node.Testbed
	admin    *node.Node
	users    []*node.Node
	configs  []node.Config
	machines []*node.Node

	pipelines, results, killedKeepers, killedLeaders atomic.Int64

	mu        sync.Mutex
	running   []string
	collected []string
}

func startDepartment(b *testing.B) *department {
	d := &department{b: b, dir: b.TempDir(), crashes: node.NewTestbed(node.TestbedConfig{})}
	config := func(name string, cores float64) node.Config {
		return node.Config{
			Dir: filepath.Join(d.dir, name), Listen: []string{loopback}, SkipProbe: true, Sandbox: node.SandboxOff, CacheSize: soakCache,
			Machine: space.Machine{Name: name, Capacity: space.Amounts{space.CPU: cores}},
		}
	}
	first := config("admin", 0)
	if _, err := node.Init(first, "admin"); err != nil {
		b.Fatal(err)
	}
	d.admin = d.start(first)
	invited := func(config node.Config, as node.Invitation) node.Config {
		var err error
		if config.Join, err = d.admin.InviteMember(b.Context(), as); err != nil {
			b.Fatal(err)
		}
		return config
	}
	for i := range departmentMachines {
		d.configs = append(d.configs, invited(config(fmt.Sprint("machine", i), 2), node.Invitation{Role: node.RoleMachine}))
		d.machines = append(d.machines, d.start(d.configs[i]))
	}
	for _, name := range []string{"first", "second"} {
		d.users = append(d.users, d.start(invited(config(name, 0), node.Invitation{Role: node.RoleUser, Name: name})))
	}
	b.Cleanup(func() {
		for _, peer := range slices.Concat(d.users, d.machines, []*node.Node{d.admin}) {
			_ = d.crashes.Kill(peer)
		}
	})
	return d
}

func (d *department) start(config node.Config) *node.Node {
	peer, err := node.Start(context.Background(), config)
	if err != nil {
		d.b.Fatal(err)
	}
	return peer
}

// runAPipeline hands three stages to a machine, so that all its keepers can be killed, and checks the merged result.
func (d *department) runAPipeline(user *node.Node) error {
	ctx, seed := d.b.Context(), d.pipelines.Add(1)
	job := node.Job{Tasks: []node.Task{
		{
			Name: "make", Array: &node.Range{First: 1, Last: pipelineItems}, Outputs: []string{"big"}, Temporary: true,
			Command: []string{"sh", "-c", fmt.Sprintf("sleep 1; { echo $(({} * %d)); head -c 50000 /dev/urandom; } > big", seed)},
		},
		{Name: "reduce", ForEach: "make", Outputs: []string{"small"}, Command: []string{"sh", "-c", "sleep 1; head -n 1 big > small"}},
		{Name: "merge", After: []string{"reduce"}, Command: []string{"sh", "-c", "cat reduce/*/small | awk '{ sum += $1 } END { print sum }'"}},
	}}
	d.mu.Lock()
	job.Via = d.machines[seed%departmentMachines].Addrs()[0]
	id, err := user.Submit(ctx, job)
	d.running = append(d.running, id)
	d.mu.Unlock()
	if err != nil {
		return err
	}
	var out bytes.Buffer
	status, err := user.Wait(ctx, id, node.WaitOptions{Stdout: &out})
	d.mu.Lock()
	defer d.mu.Unlock()
	d.running, d.collected = slices.DeleteFunc(d.running, func(other string) bool { return other == id }), append(d.collected, id)
	if want := fmt.Sprintln(seed * pipelineItems * (pipelineItems + 1) / 2); err != nil || out.String() != want || status.Counts != (node.Counts{Done: 2*pipelineItems + 1}) {
		return fmt.Errorf("pipeline %s gave %q, not %q, as %+v: %w", id, &out, want, status, err)
	}
	d.results.Add(int64(status.Counts.Done))
	return nil
}

// killAKeeper crashes a keeper of a running job, every other time its leader. Some come back without their copies.
func (d *department) killAKeeper() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, id := range d.running {
		status, err := d.admin.Status(d.b.Context(), id)
		if err != nil {
			return err
		}
		if status.State != node.Running || len(status.Keepers) != 3 || slices.ContainsFunc(status.Keepers, func(k node.Keeper) bool { return !k.Current }) {
			continue
		}
		turn := d.killedKeepers.Load()
		victim := slices.IndexFunc(d.machines, func(m *node.Node) bool {
			return slices.ContainsFunc(status.Keepers, func(k node.Keeper) bool { return k.ID == m.ID() }) && (m.ID() == status.RequestManager) == (turn%2 == 0)
		})
		if victim < 0 {
			continue
		}
		d.killedKeepers.Add(1)
		d.killedLeaders.Add(1 - turn%2)
		err = d.crashes.Kill(d.machines[victim])
		if turn%3 == 0 {
			err = errors.Join(err, os.RemoveAll(filepath.Join(d.configs[victim].Dir, "kept")))
		}
		time.Sleep(3 * time.Second)
		d.machines[victim] = d.start(d.configs[victim])
		return err
	}
	return nil
}

func bytesBelow(dir string) (total int64) {
	_ = filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error {
		if err == nil {
			if info, err := entry.Info(); err == nil {
				total += info.Size()
			}
		}
		return nil
	})
	return total
}
