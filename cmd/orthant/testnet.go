package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"al.essio.dev/pkg/shellescape"
	"github.com/spf13/cobra"

	"github.com/orthant/orthant/cmd/orthant/internal/format"
	"github.com/orthant/orthant/node"
	"github.com/orthant/orthant/space"
	"github.com/orthant/orthant/testnet"
)

func newTestnetCommand(a *app) *cobra.Command {
	var config testnet.Config
	var fleetPath, axes string
	cmd := &cobra.Command{
		Use:   "testnet",
		Short: "Run a fleet of real peers on loopback, to try things on",
		Long: `Run a fleet of real peers on loopback, until interrupted. They claim to be other machines, and
run their commands on this one. Commands on the same state folder use the testnet.`,
		Example: `  orthant testnet --peers 100 --http 127.0.0.1:8080
  orthant testnet --fleet machines.csv
  orthant testnet kill 30`,
		Args:        cobra.NoArgs,
		Annotations: map[string]string{serviceMark: ""},
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if cmd.Flags().Changed("peers") && config.Peers < 1 {
				return usageErrorf("--peers %d starts nothing; use 1 to %d", config.Peers, testnet.MaxPeers)
			}
			if fleetPath != "" {
				if config.Fleet, err = readInput(fleetPath, a.stdin, space.ReadFleet); err != nil {
					return usageError(err)
				}
			}
			if config.Axes, err = parseAxes(axes); err != nil {
				return err
			}
			if config.SwarmKey, err = a.swarmKey(); err != nil {
				return err
			}
			config.Dir, config.Log = a.dir, a.log
			return a.serveTestnet(cmd.Context(), config)
		},
	}
	flags := cmd.Flags()
	flags.IntVar(&config.Peers, "peers", 0, fmt.Sprintf("start `N` peers (default: every row of --fleet, else %d)", testnet.DefaultPeers))
	flags.StringVar(&fleetPath, "fleet", "", "a CSV `FILE` of machines (default: a generated mix)")
	flags.Uint64Var(&config.Seed, "seed", 1, "the `SEED` that picks the machines")
	flags.StringVar(&axes, "axes", "", "the `LIST` of 1 to 6 attributes that place peers (default cpu,mem,disk,gpu)")
	flags.IntVar(&config.Commands, "commands", 0, "run at most `N` commands at once over all peers (default 64)")
	flags.StringVar(&config.HTTP, "http", "", "serve the dashboard on `ADDR`, like 127.0.0.1:8080")
	cmd.AddCommand(
		newDisturbCommand(a, testnet.Add, " [N]", "Start more peers", " 10", "added"),
		newDisturbCommand(a, testnet.Kill, " [N | PEER...]", "Stop peers as a crash would", " 5", "killed"),
		newDisturbCommand(a, testnet.Split, " [N | PEER...]", "Cut peers off from the rest; half of them by default", " gpu-2 server-4", "cut off"),
		newDisturbCommand(a, testnet.Heal, "", "End a split", "", "let back"),
	)
	return cmd
}

func (a *app) serveTestnet(ctx context.Context, config testnet.Config) (err error) {
	outliveTerminal()
	ctx, stop := untilStopped(ctx)
	defer stop()
	began := time.Now()
	net, err := a.startTestnet(ctx, config)
	if err != nil {
		return interruptedOr(ctx, err)
	}
	defer func() { err = errors.Join(err, net.Close()) }()
	peers, bootstrap := len(net.Peers()), net.Bootstrap()
	if a.json {
		if err := a.printJSON(struct {
			Peers     int      `json:"peers"`
			Bootstrap []string `json:"bootstrap"`
		}{peers, bootstrap}); err != nil {
			a.log.Warn("cannot print the testnet's addresses", "cause", err)
		}
	} else {
		a.printf("A testnet of %s is up, after %s. Ctrl-C stops it.", format.Count(peers, "peer"), format.Seconds(time.Since(began).Seconds()))
		a.printf("Commands on the state folder %s use it. Others reach it with:", a.dir)
		a.printf("  %s", a.visitCommand(bootstrap[0]))
	}
	<-ctx.Done()
	return nil
}

// visitCommand writes a query of the testnet, for any state folder on this machine.
func (a *app) visitCommand(bootstrap string) string {
	words := []string{"orthant", "query", "--bootstrap", bootstrap}
	if key := a.settings.SwarmKey; isLastingFile(key) {
		words = append(words, "--swarm-key", absolute(key))
	} else if key != "" {
		words = append(words, "--swarm-key", "swarm.key")
	}
	return shellescape.QuoteCommand(words)
}

// startTestnet says every few seconds how far a large one has come.
func (a *app) startTestnet(ctx context.Context, config testnet.Config) (*testnet.Net, error) {
	var started, total atomic.Int64
	config.Progress = func(now, of int) {
		started.Store(int64(now))
		total.Store(int64(of))
	}
	ready := make(chan struct{})
	defer close(ready)
	go func() {
		for tick := time.Tick(5 * time.Second); ; {
			select {
			case <-ready:
				return
			case <-tick:
				a.notef("%d of %d peers have started; waiting for their links to settle", started.Load(), total.Load())
			}
		}
	}()
	return testnet.Start(ctx, config)
}

func newDisturbCommand(a *app, action testnet.Action, usage, short, example, done string) *cobra.Command {
	cmd := &cobra.Command{
		Use:     string(action) + usage,
		Short:   short,
		Example: "  orthant testnet " + string(action) + example,
		RunE: func(cmd *cobra.Command, args []string) error {
			disturbance, err := parseDisturbance(action, args)
			if err != nil {
				return err
			}
			effect, err := testnet.Disturb(cmd.Context(), a.dir, disturbance)
			switch {
			case errors.Is(err, node.ErrNotRunning):
				return &exitError{exitUnreachable, fmt.Errorf("no testnet is running on %s; start one with `%s`", a.dir, a.onFolder("testnet"))}
			case err != nil:
				return err
			case a.json:
				return a.printJSON(effect)
			}
			a.printf("%s %s, and %d run now: %s", done, format.Count(len(effect.Affected), "peer"), effect.Peers, strings.Join(effect.Affected, " "))
			return nil
		},
	}
	if usage == "" {
		cmd.Args = cobra.NoArgs
	}
	return cmd
}

func parseDisturbance(action testnet.Action, args []string) (testnet.Disturbance, error) {
	count, err := strconv.Atoi(strings.Join(args, " "))
	switch {
	case err == nil && count > 0:
		return testnet.Disturbance{Action: action, Count: count}, nil
	case err == nil || action == testnet.Add && len(args) > 0:
		return testnet.Disturbance{}, usageErrorf("%q is not a number of peers; use 1 or more", strings.Join(args, " "))
	}
	return testnet.Disturbance{Action: action, Peers: args}, nil
}
