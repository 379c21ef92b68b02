//go:build unix

package node

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	bolt "go.etcd.io/bbolt"

	"github.com/orthant/orthant/node/internal/state"
)

func (p *pool) copiesOf(id string) (names []string) {
	for _, config := range p.configs {
		if _, err := os.Stat(filepath.Join(config.Dir, copiesFolder, id)); err == nil {
			names = append(names, config.Machine.Name)
		}
	}
	return names
}

func (p *pool) add(t *testing.T, cores float64, change func(*Config)) *Node {
	config := peerConfig(t, fmt.Sprintf("p%d", len(p.peers)), cores, p.peers[0].Addrs()...)
	config.SwarmKey, config.Allow = p.configs[0].SwarmKey, []string{AllowMembers}
	change(&config)
	p.configs, p.peers = append(p.configs, config), append(p.peers, startPeer(t, config))
	return p.peers[len(p.peers)-1]
}

func TestKeepersThatJoinLateCopyTheResultsAndInputsSoFar(t *testing.T) {
	t.Parallel()
	p, input := startPool(t, 2), filepath.Join(t.TempDir(), "seed")
	must(0, os.WriteFile(input, []byte("sown "), 0o600))(t)
	// The last two fail at first, so that their retry needs the inputs from a keeper.
	job := script(12, `echo try $ORTHANT_ATTEMPT; [ {} -le 10 -o $ORTHANT_ATTEMPT = 2 ] && (cat seed; echo {}) > grown`)
	job.Tasks[0].Inputs, job.Tasks[0].Outputs = []string{input}, []string{"grown"}
	blocked, open := gate(t)
	job.Tasks[0].Command[2] = "if [ {} = 1 ]; then " + blocked + "; fi; " + job.Tasks[0].Command[2]
	id := must(p.peers[0].Submit(t.Context(), job))(t)
	alone := waitForStatus(t, p.peers[0].Client, id, func(s JobStatus) bool { return s.Counts.Done+s.Counts.Failed == 11 })
	if len(alone.Keepers) != 1 || len(p.copiesOf(id)) > 0 {
		t.Errorf("in a fleet of two it has the keepers %v, and %v have copies", alone.Keepers, p.copiesOf(id))
	}
	late := p.add(t, 2, func(*Config) {})
	waitForStatus(t, late.Client, id, keptByThree)
	open()
	waitForStatus(t, late.Client, id, func(s JobStatus) bool { return s.State == Failed })

	crash(p.peers[0])
	must(0, os.RemoveAll(filepath.Join(p.configs[0].Dir, cacheFolder)))(t)
	if requeued := must(late.Retry(t.Context(), id))(t); requeued != 2 {
		t.Errorf("requeued %d", requeued)
	}
	results := t.TempDir()
	must(late.Wait(t.Context(), id, WaitOptions{Results: results}))(t)
	for i := 1; i <= 12; i++ {
		wantFile(t, fmt.Sprintf("sown %d\n", i), results, fmt.Sprint(i), "grown")
	}
	var earlier strings.Builder
	if must(0, late.Logs(t.Context(), id, LogOptions{Index: new(int64(12)), Attempt: 1, Stdout: &earlier}))(t); earlier.String() != "try 1\n" {
		t.Errorf("the first attempt printed %q", &earlier)
	}
}

func TestKeepersThatOutgrowTheirBudgetDropTheirCopiesAndTheJobGoesOn(t *testing.T) {
	t.Parallel()
	p := startPool(t)
	for range 2 {
		p.add(t, 1, func(c *Config) { c.KeepSize = 1 << 20 })
	}
	waitToSee(t, p.peers[0].Client, "p0", "p1", "p2")
	blocked, open := gate(t)
	job := script(12, blocked+"; head -c 300000 /dev/zero > big")
	job.Tasks[0].Outputs = []string{"big"}
	id := must(p.peers[0].Submit(t.Context(), job))(t)
	waitForStatus(t, p.peers[0].Client, id, keptByThree)
	open()
	if status := must(p.peers[0].Wait(t.Context(), id, WaitOptions{}))(t); status.State != Done {
		t.Errorf("got %+v", status)
	}
	waitUntil(t, func() error {
		if left := p.copiesOf(id); len(left) > 0 {
			return fmt.Errorf("%v still have copies", left)
		}
		return nil
	})
}

func TestJobsThatWaitKeepTheirOrderThroughARestartAndHoldUpNoOtherKind(t *testing.T) {
	t.Parallel()
	const jobs = 30
	p, log := startPool(t), filepath.Join(t.TempDir(), "log")
	p.add(t, 8, func(c *Config) { c.Machine.Capacity["gpu"] = 1 })
	waitToSee(t, p.peers[0].Client, "p0", "p1")
	blocked, open := gate(t)
	var ids, want []string
	for i := range jobs {
		job := script(0, fmt.Sprintf("echo %d >> %s; %s", i, log, blocked))
		job.Tasks[0].Need = "gpu=1"
		ids, want = append(ids, must(p.peers[0].Submit(t.Context(), job))(t)), append(want, fmt.Sprint(i))
		if i == 0 {
			waitForStatus(t, p.peers[0].Client, ids[0], func(s JobStatus) bool { return s.State == Running })
		}
	}
	last := waitForStatus(t, p.peers[0].Client, ids[jobs-1], func(s JobStatus) bool { return s.Waiting[0].Reason == WaitBusy })
	if detail := last.Waiting[0].Detail; !strings.Contains(detail, "gpu") || !strings.Contains(detail, "28 jobs") {
		t.Errorf("the last waits with %q", detail)
	}
	if status := must(p.peers[0].Run(t.Context(), script(0, "true"), WaitOptions{}))(t); status.State != Done {
		t.Errorf("a job that needs no GPU: %+v", status)
	}
	must(0, p.peers[0].Cancel(t.Context(), ids[20]))(t)

	crash(p.peers[0])
	restarted := startPeer(t, p.configs[0])
	waitForStatus(t, restarted.Client, ids[jobs-1], func(s JobStatus) bool { return strings.Contains(s.Waiting[0].Detail, "gpu") })
	open()
	must(restarted.Wait(t.Context(), ids[jobs-1], WaitOptions{}))(t)
	if got := strings.Fields(string(must(os.ReadFile(log))(t))); !slices.Equal(got, slices.Delete(want, 20, 21)) {
		t.Errorf("they started in the order %v", got)
	}
}

func TestAPeerThatWasInvitedInVainAnswersFromTheLeader(t *testing.T) {
	t.Parallel()
	p := startPool(t, 2)
	p.add(t, 0, func(c *Config) { c.KeepSize = KeepNone })
	waitToSee(t, p.peers[0].Client, "p0", "p1", "p2")
	id := must(p.peers[0].Submit(t.Context(), script(2, "[ {} = 1 ] || sleep 600")))(t)
	waitUntil(t, func() error {
		_, err := os.Stat(filepath.Join(p.configs[1].Dir, copiesFolder, id, "record.db"))
		return err
	})
	if status := waitForStatus(t, p.peers[1].Client, id, func(s JobStatus) bool { return s.Counts == Counts{Done: 1, Running: 1} }); len(status.Keepers) != 1 {
		t.Errorf("it has the keepers %v", status.Keepers)
	}
	must(0, p.peers[1].Cancel(t.Context(), id))(t)
}

func TestAPeerWhoseKeptJobIsDamagedSaysSoAndStillStops(t *testing.T) {
	t.Parallel()
	p := startPool(t, 2, 0)
	id := must(p.peers[0].Submit(t.Context(), script(2, "[ {} = 1 ] || sleep 600")))(t)
	waitForStatus(t, p.peers[0].Client, id, func(s JobStatus) bool { return keptByThree(s) && s.Counts.Done == 1 })
	crash(p.peers[1])
	crash(p.peers[2])
	// Under load the leader may notice too late to go on by itself.
	waitUntil(t, func() error {
		_, _ = p.peers[0].TakeOver(t.Context(), id)
		if status := must(p.peers[0].Status(t.Context(), id))(t); len(status.Keepers) != 1 {
			return fmt.Errorf("it has the keepers %v", status.Keepers)
		}
		return nil
	})
	crash(p.peers[0])
	db := must(bolt.Open(filepath.Join(p.configs[0].Dir, state.JobsFolder, id, "record.db"), 0o600, nil))(t)
	must(0, db.Update(func(tx *bolt.Tx) error { return tx.Bucket([]byte("subtasks")).Put(make([]byte, 4), []byte("rot")) }))(t)
	must(0, db.Close())(t)
	restarted := startPeer(t, p.configs[0])
	if _, err := restarted.Status(t.Context(), id); err == nil || !strings.Contains(err.Error(), "damaged") {
		t.Errorf("got %v", err)
	}
	must(0, restarted.Close())(t)
}

// There are more jobs than records keep their files open, so most are locked by nobody.
func TestAJobThatWaitsInLineOutlastsAFailedWriteAndAVisitorOnItsFolder(t *testing.T) {
	t.Parallel()
	p, job := startPool(t), script(2, "true")
	job.Queue = true
	var ids []string
	for range 30 {
		ids = append(ids, must(p.peers[0].Submit(t.Context(), job))(t))
	}
	must(0, p.visitor(t, p.configs[0].Dir).Cancel(t.Context(), ids[7]))(t)
	if status := must(p.peers[0].Status(t.Context(), ids[7]))(t); status.State != Cancelled {
		t.Errorf("after a visitor's cancel, the peer shows %+v", status)
	}

	record := filepath.Join(p.configs[0].Dir, state.JobsFolder, ids[8], "record.db")
	must(0, os.Rename(record, record+".away"))(t)
	if err := p.peers[0].CancelSubtasks(t.Context(), ids[8], []Range{{First: 1, Last: 1}}); err == nil {
		t.Error("a cancel that could not be stored succeeded")
	}
	must(0, os.Rename(record+".away", record))(t)
	p.add(t, 2, func(*Config) {})
	if status := must(p.peers[0].Wait(t.Context(), ids[29], WaitOptions{}))(t); status.State != Done {
		t.Errorf("the last job is %+v", status)
	}
}
