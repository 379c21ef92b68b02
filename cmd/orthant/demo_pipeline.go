package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/orthant/orthant/cmd/orthant/internal/format"
	"github.com/orthant/orthant/node"
	"github.com/orthant/orthant/space"
)

const (
	demoPoll = 20 * time.Millisecond
	// demoPatience only ends a scene that has gone wrong.
	demoPatience = 2 * time.Minute
)

var demoMachines = []string{"desk", "rack-1", "rack-2", "rack-3"}

// demoPipeline starts lasting peers of its own, since those of a testnet keep no job for another.
func (a *app) demoPipeline(ctx context.Context, dir string) error {
	a.heading("A pipeline outlives its request manager")
	ctx, cancel := context.WithTimeout(ctx, demoPatience)
	defer cancel()
	self, err := os.Executable()
	if err != nil {
		return err
	}
	testbed := node.NewTestbed(node.TestbedConfig{})
	peers, err := startDemoMachines(ctx, dir)
	defer func() {
		for _, peer := range peers {
			_ = testbed.Kill(peer) // their folders are about to be removed
		}
	}()
	if err != nil {
		return err
	}
	desk, other, gate := peers[0], peers[len(peers)-1], filepath.Join(dir, "gate")
	id, err := desk.Submit(ctx, node.Job{Tasks: []node.Task{
		{Name: "count", Command: []string{self, "demo", "save-primes", "{}", gate}, Array: &node.Range{First: 1, Last: primeSlices}, Outputs: []string{countFile}},
		{Name: "total", Command: []string{self, "demo", "add-up", "count"}, After: []string{"count"}},
	}})
	if err != nil {
		return err
	}
	var before node.JobStatus
	err = awaitDemo(ctx, func() (_ bool, err error) {
		before, err = desk.Status(ctx, id)
		kept := len(before.Keepers) == 3 && !slices.ContainsFunc(before.Keepers, func(k node.Keeper) bool { return !k.Current })
		return kept && before.Counts.Done > 0, err
	})
	if err != nil {
		return err
	}
	a.printf("  On a fleet of %d, %s takes a job of two stages: count %d slices, and then add them up.", len(peers), demoMachines[0], primeSlices)
	a.printf("  %s; %s.", format.Counts(before.Counts), format.Keepers(before))
	began := time.Now()
	if err := errors.Join(testbed.Kill(desk), os.WriteFile(gate, nil, 0o600)); err != nil {
		return err
	}
	a.printf("  %s is killed, without a word to the others. On %s: orthant wait %s", demoMachines[0], demoMachines[len(peers)-1], id)
	var total bytes.Buffer
	after, err := other.Wait(ctx, id, node.WaitOptions{Stdout: &total, Stderr: a.stderr})
	if err != nil {
		return err
	}
	if after.State != node.Done {
		return fmt.Errorf("the pipeline is %s: %s", after.State, format.Counts(after.Counts))
	}
	successor := slices.IndexFunc(peers, func(peer *node.Node) bool { return peer.ID() == after.RequestManager })
	a.printf("  %s took over. %s, %s after the crash, with the same answer: %s primes.",
		demoMachines[max(successor, 0)], format.Counts(after.Counts), format.Seconds(time.Since(began).Seconds()), strings.TrimSpace(total.String()))
	return nil
}

// startDemoMachines returns those that it started, even after an error.
func startDemoMachines(ctx context.Context, dir string) (peers []*node.Node, err error) {
	config := node.Config{Listen: []string{"/ip4/127.0.0.1/tcp/0"}, SwarmKey: node.NewSwarmKey(), Allow: []string{node.AllowMembers}, SkipProbe: true}
	for _, name := range demoMachines {
		config.Dir, config.Machine = filepath.Join(dir, name), space.Machine{Name: name, Capacity: space.Amounts{space.CPU: primeSlices / 4}}
		peer, err := node.Start(ctx, config)
		if err != nil {
			return peers, err
		}
		peers, config.Bootstrap = append(peers, peer), append(config.Bootstrap, peer.Addrs()...)
	}
	for _, peer := range peers {
		err := awaitDemo(ctx, func() (bool, error) {
			answer, err := peer.Find(ctx, node.Query{All: true})
			return len(answer.Matches) == len(peers), err
		})
		if err != nil {
			return peers, err
		}
	}
	return peers, nil
}

func awaitDemo(ctx context.Context, holds func() (bool, error)) error {
	for ; ctx.Err() == nil; time.Sleep(demoPoll) {
		if done, err := holds(); done || err != nil {
			return err
		}
	}
	return ctx.Err()
}
