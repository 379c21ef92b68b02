//go:build linux

package e2e

import (
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/orthant/orthant/space"
)

// startTestnet returns the machine that a settled testnet runs on.
func startTestnet(tb testing.TB, peers int, flags ...string) *machine {
	tb.Helper()
	m := newMachine(tb)
	m.peer = m.orthant(append([]string{"testnet", "--json", "--peers", fmt.Sprint(peers)}, flags...)...)
	m.peer.says(&m.peer.stdout, "\n")
	ready := decode[struct {
		Peers     int
		Bootstrap []string
	}](m.peer)
	if m.Addrs = ready.Bootstrap; ready.Peers != peers || len(m.Addrs) == 0 {
		tb.Fatal(m.peer)
	}
	// Only a testnet that is asked to stop removes its scratch folders.
	tb.Cleanup(func() {
		m.peer.signal(syscall.SIGINT)
		m.peer.exits(0)
	})
	return m
}

func grid5000(tb testing.TB) string {
	tb.Helper()
	data := os.Getenv("ORTHANT_TESTDATA")
	if data == "" {
		tb.Skip("ORTHANT_TESTDATA is not set")
	}
	path, err := filepath.Abs(filepath.Join(data, "fleets", "grid5000.csv"))
	must(tb, err)
	return path
}

func TestOnAHundredRealMachines(t *testing.T) {
	long(t)
	t.Parallel()
	path := grid5000(t)
	rows, err := space.ReadFleet(strings.NewReader(read(path)))
	must(t, err)
	m := startTestnet(t, 100, "--fleet", path)
	started := m.query("--all").names()
	rows = slices.DeleteFunc(rows, func(row space.Machine) bool { return !slices.Contains(started, row.Name) })
	if len(rows) != 100 {
		t.Fatalf("%d rows of the file answered", len(rows))
	}
	checkQueries(t, m, rows)
	checkBatch(t, m, rows)
}

// criterion is a requirement with a meaning worked out here, apart from the product's.
type criterion struct {
	terms  []string
	tests  []func(space.Machine) bool
	floors map[string]float64
}

func (c criterion) scan(rows []space.Machine) []space.Machine {
	return slices.DeleteFunc(slices.Clone(rows), func(row space.Machine) bool {
		return slices.ContainsFunc(c.tests, func(holds func(space.Machine) bool) bool { return !holds(row) })
	})
}

func (c criterion) waste(capacity map[string]float64) (waste int) {
	for _, axis := range space.DefaultAxes() {
		waste += int(space.Class(axis, capacity[axis])) - int(space.Class(axis, c.floors[axis]))
	}
	if capacity["gpu"] > 0 && c.floors["gpu"] == 0 {
		waste += 1 << 20
	}
	return waste
}

func (c *criterion) add(term string, holds func(space.Machine) bool) {
	c.terms, c.tests = append(c.terms, term), append(c.tests, holds)
}

func (c *criterion) addBound(random *rand.Rand, key string, x, y float64) {
	unit := map[string]string{"mem": "B", "disk": "B", "net": "bps"}[key]
	low, high, floor := x, math.Inf(1), x
	operator := []string{"=", ">=", ">", "<=", "<", "==", ".."}[random.IntN(7)]
	term := fmt.Sprintf("%s%s%.0f%s", key, operator, x, unit)
	switch operator {
	case ">":
		low = math.Nextafter(x, high)
	case "<=":
		low, high, floor = 0, x, 0
	case "<":
		low, high, floor = 0, math.Nextafter(x, -1), 0
	case "==":
		high = x
	case "..":
		low, high, floor = min(x, y), max(x, y), min(x, y)
		term = fmt.Sprintf("%s=%.0f%s..%.0f%[3]s", key, low, unit, high)
	}
	if key == "gpu" && operator == ">" {
		floor++ // GPUs come whole.
	}
	c.floors[key] = floor
	c.add(term, func(m space.Machine) bool {
		value, has := m.Capacity[key]
		return (has || space.Consumable(key)) && low <= value && value <= high
	})
}

func randomCriterion(random *rand.Rand, rows []space.Machine) criterion {
	c := criterion{floors: map[string]float64{}}
	x, y := rows[random.IntN(len(rows))], rows[random.IntN(len(rows))]
	for _, key := range []string{"cpu", "mem", "disk", "gpu", "net", "mhz"} {
		if random.IntN(4) == 0 {
			c.addBound(random, key, math.Round(x.Capacity[key]), math.Round(y.Capacity[key]))
		}
	}
	switch one, other := x.Labels["site"], y.Labels["site"]; random.IntN(8) {
	case 0:
		c.add("site="+strings.ToUpper(one), func(m space.Machine) bool { return m.Labels["site"] == one })
	case 1:
		c.add("site!="+one, func(m space.Machine) bool { return m.Labels["site"] != one })
	case 2:
		c.add("site="+one[:2]+"*|"+other, func(m space.Machine) bool {
			return strings.HasPrefix(m.Labels["site"], one[:2]) || m.Labels["site"] == other
		})
	}
	return c
}

func checkQueries(t *testing.T, m *machine, rows []space.Machine) {
	random := rand.New(rand.NewPCG(1, 2))
	satisfiable := 0
	for range 200 {
		c := randomCriterion(random, rows)
		var wantNames []string
		var wantWastes, gotWastes []int
		for _, row := range c.scan(rows) {
			wantNames, wantWastes = append(wantNames, row.Name), append(wantWastes, c.waste(row.Capacity))
		}
		slices.Sort(wantNames)
		slices.Sort(wantWastes)
		code := 1
		if len(wantNames) > 0 {
			code = 0
			satisfiable++
		}
		all := decode[answer](m.orthant(append([]string{"query", "--json", "--all"}, c.terms...)...).exits(code))
		if !slices.Equal(all.names(), wantNames) || !all.Complete || all.Fleet != len(rows) || (all.Explanation != "") != (code == 1) {
			t.Errorf("%q: got %v (complete %v, fleet %d, %q), want %v", c.terms, all.names(), all.Complete, all.Fleet, all.Explanation, wantNames)
		}
		best := m.query(c.terms...)
		if all.More || best.More != (len(wantNames) > 10) {
			t.Errorf("%q: of %d matches, more is %v, and with --all %v", c.terms, len(wantNames), best.More, all.More)
		}
		for _, found := range best.Matches {
			if gotWastes = append(gotWastes, c.waste(found.Capacity)); !slices.Contains(wantNames, found.Name) {
				t.Errorf("%q: %s does not match", c.terms, found.Name)
			}
		}
		if want := wantWastes[:min(10, len(wantWastes))]; !slices.Equal(gotWastes, want) {
			t.Errorf("%q: the best have wastes %v, want %v", c.terms, gotWastes, want)
		}
	}
	if satisfiable < 100 || satisfiable == 200 {
		t.Errorf("%d of the requirements have a match, which tests too little", satisfiable)
	}
}

func checkBatch(t *testing.T, m *machine, rows []space.Machine) {
	status := decode[jobStatus](m.orthant("run", "--json", "--need", "cpu=16 mem=128GiB", "--array", "1-200", "--results", "out",
		"--", "expr", "{}", "+", "1000").exits(0))
	checkSums(t, m.path("out"), 200)
	managers := map[string]bool{}
	for _, s := range status.Subtasks {
		managers[s.Manager] = true
		row := rows[slices.IndexFunc(rows, func(row space.Machine) bool { return row.Name == s.PeerName })]
		if row.Capacity["cpu"] < 16 || row.Capacity["mem"] < 128<<30 {
			t.Errorf("subtask %d ran on %+v", s.Index, row)
		}
	}
	if len(managers) < 2 || len(status.in("done")) != 200 {
		t.Errorf("%d managers, %d done", len(managers), len(status.in("done")))
	}
}

func TestDisturbingATestnet(t *testing.T) {
	long(t)
	t.Parallel()
	m := startTestnet(t, 8)
	finds := func(n int) {
		t.Helper()
		eventually(t, fmt.Sprint(n, " peers are found"), func() bool { return len(m.query("--all").Matches) == n })
	}
	m.orthant("testnet", "add", "3").exits(0)
	finds(11)
	m.orthant("testnet", "split", "4").exits(0)
	if n := len(m.query("--all").Matches); n > 7 {
		t.Errorf("%d peers were found across a split", n)
	}
	m.orthant("testnet", "heal").exits(0)
	finds(11)
	m.orthant("testnet", "kill", "gpu-2").exits(0)
	finds(10)
	m.orthant("testnet", "kill", "nobody").exits(2, "nobody")
}

func TestLinksAndAVisitor(t *testing.T) {
	t.Parallel()
	m := startTestnet(t, 10)
	links := decode[struct {
		ID       string
		Point    []string
		Orthants []struct{ ID string }
		Cells    []struct{ Count int }
	}](m.orthant("links", "--json").exits(0))
	others := 0
	for _, cell := range links.Cells {
		others += cell.Count
	}
	if links.ID != m.orthant("id").exits(0).output() || len(links.Point) != 4 || len(links.Orthants) == 0 || others != 9 {
		t.Errorf("got %+v", links)
	}
	visitor := newMachine(t)
	if got := visitor.query("--all", "--bootstrap", m.Addrs[0]); len(got.Matches) != 10 || got.Fleet != 10 {
		t.Errorf("a visitor got %+v", got)
	}
	visitor.orthant("query", "--all", "--route", "greedy", "--bootstrap", m.Addrs[0]).exits(3)
	m.orthant("run", "--bootstrap", m.Addrs[0], "--need", "gpu=1", "--", "true").exits(0)
}

func TestAQuerySaysWhenMoreMatch(t *testing.T) {
	t.Parallel()
	m := startTestnet(t, 5)
	m.orthant("query", "-n", "4", "--all").exits(2, "--count and --all cannot be used together")
	for count, want := range map[string]string{"4": "the best 4 in a fleet of 5; more match", "5": "5 matches in a fleet of 5;"} {
		if p := m.orthant("query", "-n", count).exits(0); !strings.Contains(p.output()+p.stderr.String(), want) {
			t.Errorf("it lacks %q: %s", want, p)
		}
	}
}

func TestDemo(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	cmd := m.command(program(t), "demo")
	cmd.Env = []string{"TMPDIR=" + m.home}
	p := launch(t, cmd).exits(0)
	for _, want := range []string{"orthant", "match", "Phase 2", "664579 primes below 10 million", "desk is killed", "took over. 21 done", "same answer: 664579 primes"} {
		if !strings.Contains(p.output(), want) {
			t.Errorf("it lacks %q: %s", want, p)
		}
	}
	if left, err := os.ReadDir(m.home); len(left) > 0 || strings.Contains(p.stderr.String(), "level=") {
		t.Errorf("it left %v (%v) and said %q", left, err, p.stderr.String())
	}
}

// BenchmarkTestnetReady times a hundred real machines from the start until their links have settled.
func BenchmarkTestnetReady(b *testing.B) {
	program(b)
	for b.Loop() {
		startTestnet(b, 100, "--fleet", grid5000(b))
	}
}
