package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/orthant/orthant/cmd/orthant/internal/format"
	"github.com/orthant/orthant/node"
	"github.com/orthant/orthant/testnet"
)

const (
	demoPeers = 24
	demoQuery = "gpu=1 mem=128GiB"
	demoMiss  = "cpu=32 mem=2TiB"
	demoNeed  = "cpu=8 mem=16GiB"
)

func newDemoCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "demo",
		Short:   "Watch a lookup, a job, a tender and a crash on a throwaway fleet, in a few seconds",
		Example: "  orthant demo",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if a.json {
				return usageErrorf("the demo is for reading; leave out --json")
			}
			ctx, stop := interruptible(cmd.Context())
			defer stop()
			return interruptedOr(ctx, a.demo(ctx))
		},
	}
	cmd.AddCommand(newPrimesCommand(a), newSavePrimesCommand(), newAddUpCommand(a))
	return cmd
}

func (a *app) demo(ctx context.Context) (err error) {
	dir, err := os.MkdirTemp("", "orthant-demo-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)

	a.heading("A fleet with no server")
	began := time.Now()
	net, err := a.startTestnet(ctx, testnet.Config{Dir: dir, Peers: demoPeers, Seed: 1, Log: a.log})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, net.Close()) }()
	a.printf("  %d real libp2p peers started on loopback and linked up in %s. They pose as laptops,", demoPeers, format.Seconds(time.Since(began).Seconds()))
	a.printf("  desktops, servers and GPU boxes. Each is a point in a space of cpu, mem, disk and gpu,")
	a.printf("  and links to its nearest neighbour in each orthant around it.")

	for _, scene := range []func(context.Context, *testnet.Net) error{a.demoLookup, a.demoMiss, a.demoJob, a.demoTender} {
		a.printf("")
		if err := scene(ctx, net); err != nil {
			return err
		}
	}
	a.printf("")
	if err := a.demoPipeline(ctx, filepath.Join(dir, "pipeline")); err != nil {
		return err
	}
	a.printf("")
	a.heading("Your turn")
	a.printf("  orthant testnet --http 127.0.0.1:8080    a fleet like this one, with a live map")
	a.printf("  orthant node --help                      join real machines")
	return nil
}

func (a *app) heading(text string) {
	if isTerminal(a.stdout) && os.Getenv("NO_COLOR") == "" {
		fmt.Fprintf(a.stdout, "\x1b[1m%s\x1b[0m\n", text)
	} else {
		a.printf("%s", text)
	}
}

func (a *app) demoLookup(ctx context.Context, net *testnet.Net) error {
	query := node.Query{Requirement: demoQuery, Count: 3, Trace: true}
	a.heading(fmt.Sprintf("A lookup: orthant query %s -n %d --trace", demoQuery, query.Count))
	answer, err := net.Find(ctx, query)
	if err != nil {
		return err
	}
	if err := a.printTrace(answer.Trace, 2); err != nil {
		return err
	}
	var names []string
	for _, match := range answer.Matches {
		names = append(names, match.Name)
	}
	a.printf("  The best %d in a fleet of %d: %s; %s.", len(names), answer.Fleet, strings.Join(names, ", "), describeCost(answer.Asked, answer.Rounds, answer.Seconds))
	a.printf("  The other peers were ruled out by the summaries of their cells, unasked.")
	return nil
}

func (a *app) demoMiss(ctx context.Context, net *testnet.Net) error {
	a.heading("A miss says why: orthant query " + demoMiss)
	answer, err := net.Find(ctx, node.Query{Requirement: demoMiss})
	if err != nil {
		return err
	}
	a.printf("  %s", answer.Explanation)
	return nil
}

func (a *app) demoJob(ctx context.Context, net *testnet.Net) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	a.heading(fmt.Sprintf("A job: orthant run --need '%s' --array 1-%d -- count-primes {}", demoNeed, primeSlices))
	var counts bytes.Buffer
	status, err := net.Run(ctx, node.Job{Tasks: []node.Task{{
		Need: demoNeed, Command: []string{self, "demo", "count-primes", "{}"}, Array: &node.Range{First: 1, Last: primeSlices},
	}}}, node.WaitOptions{Stdout: &counts, Stderr: a.stderr})
	if err != nil {
		return err
	}
	if i := slices.IndexFunc(status.Subtasks, func(s node.SubtaskStatus) bool { return s.State != node.Done }); i >= 0 {
		return errors.New(describeFailure(status.Subtasks[i]))
	}
	a.printf("  Phase 1: the batch is cut into tasks, and each goes to a service manager picked at random.")
	a.printf("  Phase 2: each manager finds machines that fit, and plans its subtasks by load-balance min-min.")
	if err := a.printTiers(status.Subtasks); err != nil {
		return err
	}
	total, err := addUp(counts.String())
	if err != nil {
		return err
	}
	a.printf("  %s in %s. Together they counted %d primes below %d million.",
		format.Counts(status.Counts), format.Seconds(status.Seconds), total, primeSlices*sliceWidth/1_000_000)
	return nil
}

// printTiers shows who managed the subtasks, and who ran them.
func (a *app) printTiers(subtasks []node.SubtaskStatus) error {
	tiers := map[string]map[string][]string{}
	for _, s := range subtasks {
		if tiers[s.ManagerName] == nil {
			tiers[s.ManagerName] = map[string][]string{}
		}
		tiers[s.ManagerName][s.PeerName] = append(tiers[s.ManagerName][s.PeerName], fmt.Sprint(s.Index))
	}
	t := a.table("SERVICE MANAGER", "SERVICE NODE", "SUBTASKS").Indent(2)
	for _, manager := range slices.Sorted(maps.Keys(tiers)) {
		shown := manager
		for _, peer := range slices.Sorted(maps.Keys(tiers[manager])) {
			t.Row(shown, peer, strings.Join(tiers[manager][peer], " "))
			shown = ""
		}
	}
	return t.Flush()
}
