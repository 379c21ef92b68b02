package sim

import (
	"bytes"
	"context"
	"encoding/xml"
	"errors"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/orthant/orthant/space"
)

func referenceFleet(t testing.TB, name string) []space.Machine {
	t.Helper()
	dir := os.Getenv("ORTHANT_TESTDATA")
	if dir == "" {
		t.Skip("ORTHANT_TESTDATA is not set")
	}
	file, err := os.Open(filepath.Join(dir, name))
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	machines, err := space.ReadFleet(file)
	if err != nil {
		t.Fatal(err)
	}
	return machines
}

func small(peers int) Config {
	return Config{Peers: peers, Seed: 1, RoundTrip: 20 * time.Millisecond, Lookups: 10}
}

func run(t *testing.T, cfg Config) *Report {
	t.Helper()
	r, err := Run(t.Context(), cfg)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func TestFleetStaysExactThroughTrouble(t *testing.T) {
	cfg := small(80)
	cfg.Idle, cfg.Free, cfg.Crash, cfg.Split = 20*time.Second, 0.3, 0.3, time.Minute
	r := run(t, cfg)
	if !r.Join.Exact || r.ExactLinks != 1 || r.Recall != 1 || r.Optimal != 1 || r.Busy.Found != 1 {
		t.Errorf("%+v, %+v, %+v", r, r.Join, r.Busy)
	}
	if r.IdleBytesPerSecond <= 0 || r.IdleBytesPerSecond > 2000 {
		t.Errorf("idle traffic of %v B/s", r.IdleBytesPerSecond)
	}
	if r.Crash.Recall < 0.99 || !r.Crash.Exact || r.Crash.Seconds > 60 || r.Crash.Relapses > 0 || !r.Split.Exact || r.Split.Seconds > 60 {
		t.Errorf("crash %+v, split %+v", r.Crash, r.Split)
	}
}

func TestLookupsSurviveChurnAndLoss(t *testing.T) {
	cfg := small(40)
	cfg.Churn, cfg.Loss, cfg.Lookups = 0.02, 0.02, 40
	if r := run(t, cfg); r.Churn.Recall < 0.99 || r.Recall < 0.99 {
		t.Errorf("recall %v, and %v under churn", r.Recall, r.Churn.Recall)
	}
}

func TestRareLabelsAreFoundByAskingFewPeers(t *testing.T) {
	cfg := small(4000)
	cfg.Preload, cfg.LabelValues, cfg.Lookups = true, 2000, 1
	if r := run(t, cfg).Rare; r.Labels != rareTags || r.Recall != 1 || r.Asked.Median < rareCarriers || r.Asked.Max > 6*rareCarriers {
		t.Errorf("%+v", r)
	}
}

func TestSharingValuesChangesNothing(t *testing.T) {
	var reports [2]Report
	for i := range reports {
		cfg := small(50)
		cfg.Loss, cfg.LabelValues = 0.02, 10
		w := newWorld(t.Context(), cfg)
		if i == 1 {
			w.commons = nil
		}
		w.join(&reports[i])
		w.lookUp(&reports[i])
	}
	if !reports[0].Join.Exact || !reflect.DeepEqual(reports[0], reports[1]) {
		t.Errorf("%+v\n%+v", reports[0], reports[1])
	}
}

func TestLoneGiantIsNotOverloaded(t *testing.T) {
	cfg := small(400)
	cfg.Twins, cfg.Preload, cfg.Idle, cfg.Lookups = true, true, 20*time.Second, 2
	if r := run(t, cfg); r.Idle.BytesPerSecond.Max > 10*r.Idle.BytesPerSecond.Median || r.ExactLinks != 1 || r.Join != nil {
		t.Errorf("%+v, %+v", r, r.Idle)
	}
}

func TestSeedFixesTheReportOnAnyNumberOfCores(t *testing.T) {
	cfg := small(60)
	cfg.Idle, cfg.Loss, cfg.Crash = 10*time.Second, 0.01, 0.2
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	first := run(t, cfg)
	runtime.GOMAXPROCS(4)
	again := run(t, cfg)
	cfg.Seed++
	if other := run(t, cfg); !reflect.DeepEqual(first, again) || reflect.DeepEqual(first, other) {
		t.Errorf("%+v\n%+v\n%+v", first, again, other)
	}
}

func TestJudgeSeesWrongTables(t *testing.T) {
	w := newWorld(t.Context(), small(30))
	w.join(&Report{})
	if !w.allExact(w.truths()) {
		t.Fatal("a settled fleet is judged wrong")
	}
	w.hosts[3].dead = true
	if w.allExact(w.truths()) {
		t.Error("tables that count a dead peer are judged right")
	}
}

func TestTinyFleets(t *testing.T) {
	for peers := 1; peers <= 3; peers++ {
		cfg := small(peers)
		cfg.Idle, cfg.Free, cfg.Crash, cfg.Split, cfg.Churn = time.Second, 0.1, 0.99, time.Second, 0.5
		if r := run(t, cfg); r.ExactLinks != 1 || r.Recall != 1 || r.Found != 1 {
			t.Errorf("%+v", r)
		}
	}
}

func TestReferenceRequestsGetTheBruteForceAnswer(t *testing.T) {
	cfg := small(200)
	cfg.Fleet, cfg.Preload = referenceFleet(t, "fleets/alibaba-gpu-2023.csv"), true
	for _, row := range referenceFleet(t, "requests/alibaba-gpu-2023.csv")[:200] {
		need, err := Demanding(row)
		if err != nil || !need.Fits(row) || need.Floor(space.Mem) != row.Capacity[space.Mem] {
			t.Fatalf("%v: %v, %v", row, need, err)
		}
		cfg.Requests = append(cfg.Requests, need)
	}
	if r := run(t, cfg); *r.Requests != (Requests{200, 200}) {
		t.Errorf("%+v", r.Requests)
	}
}

func TestConfigLimits(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*Config)
		valid  bool
	}{
		"most peers":       {func(c *Config) { c.Peers = MaxStatic }, true},
		"too many peers":   {func(c *Config) { c.Peers = MaxStatic + 1 }, false},
		"too many idle":    {func(c *Config) { c.Peers, c.Idle = MaxPeers+1, time.Second }, false},
		"join and preload": {func(c *Config) { c.Join, c.Preload = true, true }, false},
		"no peers":         {func(c *Config) { c.Peers = 0 }, false},
		"most lookups":     {func(c *Config) { c.Lookups = MaxLookups }, true},
		"too many lookups": {func(c *Config) { c.Lookups = MaxLookups + 1 }, false},
		"longest split":    {func(c *Config) { c.Split = maxDuration }, true},
		"too long a split": {func(c *Config) { c.Split = maxDuration + 1 }, false},
		"longest idle":     {func(c *Config) { c.Idle = maxDuration }, true},
		"too long an idle": {func(c *Config) { c.Idle = maxDuration + 1 }, false},
		"a percentage":     {func(c *Config) { c.Crash = 30 }, false},
		"NaN":              {func(c *Config) { c.Loss = math.NaN() }, false},
	} {
		cfg := small(1)
		if c.change(&cfg); (cfg.check() == nil) != c.valid {
			t.Errorf("%s: %v", name, cfg.check())
		}
	}
}

func TestRunEndsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := Run(ctx, small(50)); !errors.Is(err, context.Canceled) {
		t.Error(err)
	}
}

func TestQueueGivesEventsInOrder(t *testing.T) {
	var q queue
	var times []time.Duration
	for _, at := range rand.New(rand.NewPCG(1, 1)).Perm(1000) {
		q.push(event{at: time.Duration(at / 3)})
	}
	for q.next() != never {
		times = append(times, q.pop().at)
	}
	if len(times) != 1000 || !slices.IsSorted(times) {
		t.Error(times)
	}
}

func TestPlotIsWellFormed(t *testing.T) {
	reports := []*Report{run(t, small(5)), run(t, small(20))}
	for _, reports := range [][]*Report{reports, reports[:1]} {
		var svg bytes.Buffer
		var parsed struct {
			Lines []struct{} `xml:"g>polyline"`
		}
		if err := errors.Join(Plot(&svg, reports), xml.Unmarshal(svg.Bytes(), &parsed)); err != nil ||
			len(parsed.Lines) != 8 || bytes.Contains(svg.Bytes(), []byte("NaN")) {
			t.Errorf("%d lines, %v", len(parsed.Lines), err)
		}
	}
}
