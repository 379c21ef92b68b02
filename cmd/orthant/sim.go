package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/orthant/orthant/space"
	"github.com/orthant/orthant/testnet/sim"
)

const (
	defaultSimPeers = 1000
	// Above largeSim peers, a short idle time is sample enough.
	largeSim     = 20_000
	largeSimIdle = 10 * time.Second
)

type simOptions struct {
	config                     sim.Config
	fleet, requests, axes, svg string
	sizes                      []int
}

func newSimCommand(a *app) *cobra.Command {
	var o simOptions
	cmd := &cobra.Command{
		Use:   "sim",
		Short: "Run the overlay on virtual time, and judge it by brute force",
		Long: `Run the overlay code of real peers on a seeded event loop, and judge it by brute force.
All peers join one bootstrap peer at once; above 10,000 they start from precomputed tables,
unless --preload=false. Such tables show the cost of lookups, and not that upkeep makes them.
The fleet then idles, answers lookups, and goes through whichever troubles the flags name.`,
		Example: `  orthant sim --peers 1000
  orthant sim --peers 10000 --fleet fleet.csv --crash 0.3
  orthant sim --sizes 100,1000,10000 --svg cost.svg`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return o.run(a, cmd) },
	}
	flags, c := cmd.Flags(), &o.config
	flags.IntVar(&c.Peers, "peers", 0, "size of the fleet (default: the rows of --fleet, or 1000)")
	flags.StringVar(&o.fleet, "fleet", "", "CSV `file` of machines, resampled to --peers (default: generated desktops)")
	flags.BoolVar(&c.Twins, "twins", false, "use identical machines and one giant")
	flags.StringVar(&o.axes, "axes", space.DefaultAxes().String(), "the attributes that give a peer its position")
	flags.Uint64Var(&c.Seed, "seed", 1, "seed of all randomness")
	flags.DurationVar(&c.RoundTrip, "round-trip", 20*time.Millisecond, "mean round trip between peers")
	flags.Float64Var(&c.Loss, "loss", 0, "`share` of requests, and of replies, that are lost")
	flags.BoolVar(&c.Preload, "preload", false, "start from precomputed tables (default: above 10,000 peers)")
	flags.DurationVar(&c.Idle, "idle", 40*time.Second, "how long idle traffic is counted (10s above 20,000 peers, none above 250,000)")
	flags.IntVar(&c.Lookups, "lookups", 300, "number of requirements to look up")
	flags.IntVar(&c.LabelValues, "label-values", 0, "give each peer a label with one of so many values, and look up rare ones that 10 peers carry")
	flags.StringVar(&o.requests, "requests", "", "CSV `file` of requirements to replay, in the form of a fleet file")
	flags.Float64Var(&c.Free, "free", 0, "look up again with only this `share` of peers free")
	flags.Float64Var(&c.Crash, "crash", 0, "crash this `share` of peers at once")
	flags.DurationVar(&c.Split, "split", 0, "keep random halves apart for this long")
	flags.Float64Var(&c.Churn, "churn", 0, "replace this `share` of peers each minute, for ten minutes")
	flags.IntSliceVar(&o.sizes, "sizes", nil, "simulate each of these fleet sizes")
	flags.StringVar(&o.svg, "svg", "", "plot cost against fleet size in this `file` (default sizes: a hundredth, a tenth and all of --peers)")
	return cmd
}

func (o *simOptions) run(a *app, cmd *cobra.Command) error {
	if err := o.complete(cmd); err != nil {
		return usageError(err)
	}
	var reports []*sim.Report
	for _, size := range o.sizes {
		o.config.Peers = size
		if !cmd.Flags().Changed("idle") && size > largeSim {
			if o.config.Idle = largeSimIdle; size > sim.MaxPeers {
				o.config.Idle = 0
			}
		}
		o.config.Progress = func(stage string) { a.notef("%d peers: %s", size, stage) }
		restore := tuneHeap(size, o.config.Join)
		report, err := sim.Run(cmd.Context(), o.config)
		restore()
		if errors.Is(err, sim.ErrInvalid) {
			return usageError(err)
		} else if err != nil {
			return err
		}
		reports = append(reports, report)
	}
	if err := printSim(a, reports); err != nil || o.svg == "" {
		return err
	}
	var svg bytes.Buffer
	if err := sim.Plot(&svg, reports); err != nil {
		return err
	}
	return os.WriteFile(o.svg, svg.Bytes(), 0o644)
}

// complete reads the files and fills in the defaults that depend on other flags.
func (o *simOptions) complete(cmd *cobra.Command) (err error) {
	c := &o.config
	switch {
	case c.Twins && o.fleet != "":
		return errors.New("--twins and --fleet both describe the machines; give one")
	case o.sizes != nil && cmd.Flags().Changed("peers"):
		return errors.New("--sizes and --peers both give the size of the fleet; give one")
	case sameFile(o.svg, o.fleet), sameFile(o.svg, o.requests):
		return fmt.Errorf("--svg %s would overwrite an input; name another file", o.svg)
	}
	c.Join = cmd.Flags().Changed("preload") && !c.Preload
	if c.Axes, err = space.ParseAxes(o.axes); err != nil {
		return err
	}
	if c.Fleet, err = readSimFile(o.fleet, cmd.InOrStdin()); err != nil {
		return err
	}
	if c.Requests, err = readSimRequests(o.requests, cmd.InOrStdin()); err != nil {
		return err
	}
	if !cmd.Flags().Changed("peers") {
		if c.Peers = len(c.Fleet); c.Peers == 0 {
			c.Peers = defaultSimPeers
		}
	}
	if o.sizes == nil {
		if o.sizes = []int{c.Peers}; o.svg != "" {
			o.sizes = append(o.sizes, max(c.Peers/100, 1), max(c.Peers/10, 1))
		}
	}
	slices.Sort(o.sizes)
	o.sizes = slices.Compact(o.sizes)
	if largest := o.sizes[len(o.sizes)-1]; largest > sim.MaxStatic {
		return fmt.Errorf("%d peers are more than the limit of %d", largest, sim.MaxStatic)
	}
	return nil
}

func readSimFile(path string, stdin io.Reader) ([]space.Machine, error) {
	if path == "" {
		return nil, nil
	}
	return readInput(path, stdin, space.ReadFleet)
}

func readSimRequests(path string, stdin io.Reader) ([]space.Requirement, error) {
	rows, err := readSimFile(path, stdin)
	if err != nil {
		return nil, err
	}
	needs := make([]space.Requirement, len(rows))
	for i, row := range rows {
		if needs[i], err = sim.Demanding(row); err != nil {
			return nil, fmt.Errorf("%s: request %d: %w", path, i+1, err)
		}
	}
	return needs, nil
}
