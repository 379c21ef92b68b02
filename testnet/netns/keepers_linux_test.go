package netns

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/orthant/orthant/node"
)

func (p *peer) status(job string) (status node.JobStatus, err error) {
	out, err := p.host.orthant(p.dir, "status", job, "--json")
	if err == nil {
		err = json.Unmarshal([]byte(out), &status)
	}
	return status, err
}

func (p *peer) awaitStatus(job, what string, holds func(node.JobStatus) bool) (status node.JobStatus) {
	p.host.t.Helper()
	waitUntil(p.host.t, func() (err error) {
		if status, err = p.status(job); err == nil && !holds(status) {
			err = fmt.Errorf("%s does not see %s: %+v", p.name, what, status)
		}
		return err
	})
	return status
}

func TestAJobOutlivesThePulledCableOfThePeerThatTookIt(t *testing.T) {
	t.Parallel()
	const items = 40
	l, files := newLAN(t, "192.0.2"), t.TempDir()
	key, seed, log, gate := filepath.Join(files, "key"), filepath.Join(files, "seed"), filepath.Join(files, "log"), filepath.Join(files, "gate")
	secret, err := l.orthant(t.TempDir(), "keygen")
	if err = errors.Join(err, os.WriteFile(key, []byte(secret), 0o600), os.WriteFile(seed, []byte("sown "), 0o600)); err != nil {
		t.Fatal(err)
	}
	member := []string{"--swarm-key", key, "--allow", "members"}
	desk := l.addHost().startPeer("desk", member...)
	fleet := []*peer{desk}
	for i := range 4 {
		fleet = append(fleet, l.addHost().startPeer(fmt.Sprint("w", i), desk.joining(append(member, "--set", "role=worker")...)...))
	}
	waitWhole(t, "at the start", fleet...)
	started := func() []string {
		text, _ := os.ReadFile(log)
		return strings.Fields(string(text))
	}

	script := fmt.Sprintf(`echo {} >> %[1]s; if [ $(wc -l < %[1]s) -gt 16 ]; then until [ -e %[2]s ]; do sleep 0.1; done; fi; (cat seed; echo {}) > grown`, log, gate)
	job := strings.TrimSpace(desk.orthant("run", "--detach", "--need", "role=worker", "--array", fmt.Sprint("1-", items), "--input", seed, "--output", "grown", "--", "sh", "-c", script))
	desk.awaitStatus(job, "three keepers and every slot in use", func(s node.JobStatus) bool {
		lags := func(k node.Keeper) bool { return !k.Current }
		return len(s.Keepers) == 3 && !slices.ContainsFunc(s.Keepers, lags) && s.Counts.Running == 16 && s.Counts.Done > 0 && s.Counts.Done+16 == len(started())
	})

	l.sh("ip link set port1 down")
	pulled := time.Now()
	fleet[1].awaitStatus(job, "another leader", func(s node.JobStatus) bool { return s.RequestManager != desk.ID })
	if err := os.WriteFile(gate, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	waitUntil(t, func() error {
		if count := len(started()); count < items {
			return fmt.Errorf("%d commands have started", count)
		}
		return nil
	})
	t.Logf("the last command started %.1f s after the cable was pulled", time.Since(pulled).Seconds())
	late := l.addHost().startPeer("late", fleet[1].joining(member...)...)
	ended := late.awaitStatus(job, "the job's end", func(s node.JobStatus) bool { return s.State == node.Done })

	l.sh("ip link set port1 up")
	back := desk.awaitStatus(job, "the job's end", func(s node.JobStatus) bool { return s.State == node.Done })
	if back.RequestManager == desk.ID || !reflect.DeepEqual(back.Subtasks, ended.Subtasks) || len(started()) != items {
		t.Errorf("after %d executions the desk shows %+v, and the late peer showed %+v", len(started()), back, ended)
	}
	for _, p := range []*peer{late, desk} {
		results := t.TempDir()
		p.orthant("wait", job, "--results", results)
		for i := 1; i <= items; i++ {
			if got, _ := os.ReadFile(filepath.Join(results, fmt.Sprint(i), "grown")); string(got) != fmt.Sprintf("sown %d\n", i) {
				t.Errorf("%s has %q as result %d", p.name, got, i)
			}
		}
	}
}
