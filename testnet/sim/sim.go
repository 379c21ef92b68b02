// Package sim runs a fleet of overlay peers on a seeded event loop, on virtual
// time. The peers run the code of real ones and exchange the same bytes; the
// simulator alone sees them all, and uses that only to judge by brute force.
package sim

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/orthant/orthant/space"
)

const (
	// MaxPeers is the largest fleet whose peers can run upkeep.
	MaxPeers = 250_000
	// MaxStatic is the largest that can only answer lookups, from precomputed tables.
	MaxStatic = 1_000_000
	// MaxLookups is the most lookups of each kind.
	MaxLookups = 100_000
	// mostJoining is the largest fleet whose peers join through the protocol without being told to.
	mostJoining = 10_000
	// maxDuration bounds each stretch of virtual time.
	maxDuration = 24 * time.Hour
)

// ErrInvalid marks a Config that cannot be run.
var ErrInvalid = errors.New("invalid simulation")

// Config describes a simulation. Its stages run in the order of the fields; one whose field is zero is left out.
type Config struct {
	Peers int
	// Fleet is resampled to Peers. Nil generates mixed desktops.
	Fleet []space.Machine
	// Twins replaces the fleet with identical machines and one giant.
	Twins bool
	// Axes are the default ones if nil.
	Axes space.Axes
	Seed uint64
	// RoundTrip is the mean over all pairs of peers.
	RoundTrip time.Duration
	// Loss is the share of requests, and of replies, that are lost.
	Loss float64
	// Preload starts from precomputed tables, as a fleet of more than 10,000 does unless Join is set.
	Preload, Join bool

	// Idle is how long the traffic of an idle fleet is counted.
	Idle time.Duration
	// Lookups is the number of requirements tried, each one met by some machine.
	Lookups int
	// LabelValues gives each peer the label tag with one of so many values. A few rare ones are then looked up.
	LabelValues int
	// Requests are further requirements, each judged against brute force.
	Requests []space.Requirement
	// Free is the share of peers that stay free while the rest are fully busy.
	Free float64
	// Crash is the share of peers that fall silent at once.
	Crash float64
	// Split is how long random halves are kept apart.
	Split time.Duration
	// Churn is the share of peers replaced each minute, for ten minutes.
	Churn float64

	// Progress, if set, hears the name of each stage as it starts, and how far a large fleet is from being exact.
	Progress func(stage string)
}

func (c *Config) check() error {
	if c.Peers < 1 || c.Peers > MaxStatic {
		return fmt.Errorf("%d peers are outside the limits of 1 to %d", c.Peers, MaxStatic)
	}
	if c.Lookups < 1 || c.Lookups > MaxLookups {
		return fmt.Errorf("%d lookups are outside the limits of 1 to %d", c.Lookups, MaxLookups)
	}
	for _, share := range []struct {
		name        string
		value, most float64
	}{{"loss", c.Loss, 0.5}, {"free", c.Free, 1}, {"crash", c.Crash, 0.99}, {"churn", c.Churn, 1}} {
		if within := share.value >= 0 && share.value <= share.most; !within {
			return fmt.Errorf("%s is %v; give a share from 0 to %v, such as 0.3 for 30%%", share.name, share.value, share.most)
		}
	}
	if c.RoundTrip <= 0 || c.RoundTrip > time.Second {
		return fmt.Errorf("the round trip is %v; give more than 0 and at most 1s", c.RoundTrip)
	}
	if min(c.Idle, c.Split) < 0 || max(c.Idle, c.Split) > maxDuration {
		return fmt.Errorf("idle and split times must be from 0 to %v", maxDuration)
	}
	switch {
	case c.LabelValues < 0:
		return fmt.Errorf("%d label values are fewer than none", c.LabelValues)
	case c.Preload && c.Join:
		return errors.New("peers cannot both join and start from precomputed tables")
	case c.Peers > MaxPeers && !c.static():
		return fmt.Errorf("at most %d peers can join, idle or have trouble; a larger fleet only answers lookups, from precomputed tables", MaxPeers)
	}
	return nil
}

func (c *Config) preloaded() bool { return c.Preload || c.Peers > mostJoining && !c.Join }

func (c *Config) static() bool {
	return c.preloaded() && c.Idle+c.Split == 0 && c.Free+c.Crash+c.Churn == 0
}

// Report is what a simulation measured. Shares run from 0 to 1, and times are virtual seconds.
type Report struct {
	Peers int `json:"peers"`
	// Preloaded means that the peers started from precomputed tables, whose links say nothing of upkeep.
	Preloaded bool `json:"preloaded"`
	// Static means that they also ran no upkeep, as no stage called for it.
	Static bool  `json:"static"`
	Join   *Join `json:"join,omitempty"`
	// ExactLinks is the share of links that equal brute force, over the tables of Judged peers.
	ExactLinks float64 `json:"exact_links"`
	Judged     int     `json:"judged_peers"`
	// IdleBytesPerSecond is what the mean peer sends and receives, together.
	IdleBytesPerSecond float64 `json:"idle_bytes_per_second"`
	Idle               *Idle   `json:"idle,omitempty"`
	// Recall is the share of all matches that RecallLookups lookups for all matches found.
	Recall        float64 `json:"recall"`
	RecallLookups int     `json:"recall_lookups"`
	// Best describes the lookups for the best 10.
	Best
	Chebyshev Walk `json:"greedy_chebyshev"`
	// Euclidean is over links from brute force, which no peer keeps.
	Euclidean Walk `json:"greedy_euclidean"`

	Rare     *Rare     `json:"rare_labels,omitempty"`
	Requests *Requests `json:"requests,omitempty"`
	Busy     *Best     `json:"busy,omitempty"`
	Crash    *Crash    `json:"crash,omitempty"`
	Split    *Repair   `json:"split,omitempty"`
	Churn    *Churn    `json:"churn,omitempty"`
}

// Spread describes some measurements.
type Spread struct {
	Median float64 `json:"median"`
	P99    float64 `json:"p99"`
	Max    float64 `json:"max"`
}

// Repair is how the tables came to equal brute force after a disturbance.
type Repair struct {
	// Exact means that all links and rows became right, with no absent peer named, and did so after Seconds.
	Exact   bool    `json:"exact"`
	Seconds float64 `json:"seconds"`
}

// Join describes all peers joining one bootstrap peer in the same instant.
type Join struct {
	Repair
	// Calls and Callees count, for each peer, the calls that it made and the different peers that it called.
	Calls   Spread `json:"calls"`
	Callees Spread `json:"callees"`
	// BootstrapCalls is the number that the bootstrap peer took.
	BootstrapCalls int `json:"bootstrap_calls"`
}

// Idle describes the traffic of each peer while nothing changes.
type Idle struct {
	BytesPerSecond Spread `json:"bytes_per_second"`
	CallsPerPeriod Spread `json:"calls_per_period"`
	// Partners is the number of peers that it talks to every period.
	Partners Spread `json:"partners"`
	// OldestRow is the greatest age of any of its rows, looked at once a period. A row of 30 seconds is dropped.
	OldestRow Spread `json:"oldest_row_seconds"`
}

// Best describes lookups for the 10 matches of least waste.
type Best struct {
	// Found is the share that had as many matches as brute force, and Optimal the share with the same wastes.
	Found   float64 `json:"found"`
	Optimal float64 `json:"optimal"`
	Rounds  Spread  `json:"rounds"`
	Asked   Spread  `json:"asked"`
	Seconds Spread  `json:"seconds"`
}

// Walk describes greedy walks over orthant links alone.
type Walk struct {
	// Found is the share that met any match.
	Found float64 `json:"found"`
	Hops  Spread  `json:"hops"`
}

// Requests counts the requests that got the brute-force answer, for the best 10 and for all matches.
type Requests struct {
	Total int `json:"total"`
	Right int `json:"right"`
}

// Crash describes many peers falling silent at once.
type Crash struct {
	// Recall is over the live matches, for lookups that start in the instant of the crash.
	Recall float64 `json:"recall"`
	Repair
	// Relapses counts the checks, over the next minute, at which some table was wrong again.
	Relapses int `json:"relapses"`
}

// Churn describes a fleet whose peers are being replaced.
type Churn struct {
	// Recall is over the matches that were running from the start of a lookup to its end.
	Recall         float64 `json:"recall"`
	BytesPerSecond float64 `json:"bytes_per_second"`
}

// Run simulates a fleet. The same Config gives the same Report.
func Run(ctx context.Context, cfg Config) (*Report, error) {
	if err := cfg.check(); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	w := newWorld(ctx, cfg)
	r := &Report{Peers: cfg.Peers, Preloaded: cfg.preloaded(), Static: cfg.static()}
	for _, stage := range []struct {
		name   string
		wanted bool
		run    func(*Report)
	}{
		{"joining", true, w.join},
		{"idling", cfg.Idle > 0, w.idle},
		{"looking up", true, w.lookUp},
		{"seeking rare labels", cfg.LabelValues > 0, w.seekRare},
		{"replaying requests", len(cfg.Requests) > 0, w.replay},
		{"loading", cfg.Free > 0, w.load},
		{"crashing", cfg.Crash > 0, w.crash},
		{"splitting", cfg.Split > 0, w.split},
		{"churning", cfg.Churn > 0, w.churn},
	} {
		if !stage.wanted {
			continue
		}
		if cfg.Progress != nil {
			cfg.Progress(stage.name)
		}
		if stage.run(r); w.err != nil {
			return nil, w.err
		}
	}
	return r, nil
}
