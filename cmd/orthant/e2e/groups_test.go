//go:build linux

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
)

type (
	matchGroup struct {
		Value        string
		Peers, Waste int
	}
	sameAnswer struct {
		answer
		Reason         string
		Group, Largest matchGroup
	}
	censusGroup struct {
		Value          string
		Peers          int
		Capacity, Free map[string]float64
	}
	census struct {
		Groups   []censusGroup
		Complete bool
		Asked    int
	}
)

// cores writes each group as value:peers:free/capacity.
func (c census) cores() string {
	var groups []string
	for _, g := range c.Groups {
		groups = append(groups, fmt.Sprintf("%s:%d:%v/%v", g.Value, g.Peers, g.Free["cpu"], g.Capacity["cpu"]))
	}
	return strings.Join(groups, " ")
}

const sitesFile = `name,cpu,mem,site,rack,room
l1,2,8GiB,lyon,10,
l2,4,8GiB,Lyon,10,
l3,64,8GiB,lyon,9,
n1,4,8GiB,nancy,9,
n2,4,8GiB,nancy,9,a` + "\x1b" + `[2Jb
stray,2,8GiB,,9,
`

func TestGroupsOfMachines(t *testing.T) {
	t.Parallel()
	file := scratch(t)
	write(t, file, sitesFile)
	m := startTestnet(t, 6, "--fleet", file)
	run := func(line string) *process { return m.orthant(strings.Fields(line)...) }

	for line, want := range map[string]string{
		"cpu=2 -n 2 --same SITE":  "Lyon [l1 l2]",
		"cpu=4 -n 2 --same site":  "nancy [n1 n2]",
		"cpu=2 --all --same site": "Lyon [l1 l2 l3]",
		"cpu=2 -n 3 --same rack":  "9 [n1 n2 stray]",
	} {
		p := run("query --json " + line).exits(0)
		if got := decode[sameAnswer](p); fmt.Sprint(got.Group.Value, " ", got.names()) != want || !got.Complete {
			t.Errorf("want %s: %s", want, p)
		}
	}
	p := run("query --json --same site").exits(1, "no 10 machines", "the largest group is Lyon, with 3")
	if got := decode[sameAnswer](p); len(got.Matches) > 0 || got.Reason != "no-group" || got.Largest.Peers != 3 {
		t.Error(p)
	}
	run("query -n 7 --same mem").exits(1, "the largest group is 8GiB, with 6")
	run("query name=stray -n 1 --same site").exits(1, "no machine that matches has the label site")
	run("query cpu=99 --same site").exits(1, "cpu=99 fails")
	run("query --same site --route greedy").exits(3, "incomplete")

	m.orthant("drain", "n1").exits(0)
	for line, want := range map[string]string{
		"":                                   ":6:76/80",
		"--by Site":                          "Lyon:3:70/70 nancy:2:4/8 :1:2/2",
		"--by rack cpu=4":                    "9:3:68/72 10:1:4/4",
		"--by site name=stray":               ":1:2/2",
		"--by gpu --bootstrap " + m.Addrs[0]: "0:6:76/80",
	} {
		p := run("fleet --json " + line).exits(0)
		if got := decode[census](p); got.cores() != want || !got.Complete {
			t.Errorf("want %s: %s", want, p)
		}
	}
	const table = `SITE    PEERS  CPU  MEM         DISK  GPU
Lyon    3      70   24GiB       0     0
nancy   2      4/8  8GiB/16GiB  0     0
(none)  1      2    8GiB        0     0`
	if p := run("fleet --by site").exits(0, "nothing counts as free on 1 machine"); p.output() != table {
		t.Error(p)
	}
	run("fleet cpu=99").exits(1, "cpu=99 fails")

	for _, flag := range []string{"fleet --by", "query -n 1 --same"} {
		run(flag+" sit").exits(1, `no peer has the key "sit"; did you mean "site"?`)
		run(flag+" site=lyon").exits(2, "is not a key")
		run(flag+"=").exits(2, "needs the name of a label")
		if p := run(flag + " room").exits(0); !strings.Contains(p.output(), `a\x1b[2Jb`) {
			t.Error(p)
		}
	}
	run("fleet site").exits(2, "--by site")
	run("fleet --by site rack").exits(2, "--by takes one label")
	run("query --same site --watch").exits(2, "watch")
}

func TestAPeerThatIsShuttingDownHasNothingFree(t *testing.T) {
	t.Parallel()
	m, started, gate := newMachine(t).serve(), scratch(t), scratch(t)
	m.detach("--", "sh", "-c", "echo > "+started+"; "+until(gate))
	eventually(t, "the command runs", func() bool { return read(started) != "" })
	cores := func() string { return decode[census](m.orthant("fleet", "--json").exits(0)).cores() }
	if got := cores(); got != ":1:1/2" {
		t.Errorf("with one core in use: %s", got)
	}
	m.peer.signal(syscall.SIGTERM)
	eventually(t, "nothing is free", func() bool { return cores() == ":1:0/2" })
	m.orthant("query").exits(0, "is shutting down")
	write(t, gate, "")
	m.peer.exits(0)
}

func TestOldAndNewPeersAreGrouped(t *testing.T) {
	eachRelease(t, func(t *testing.T, released string) {
		newMixedFleet(t, released, "desk", "worker").eachRoute(t, func(t *testing.T, route mixedRoute) {
			if route.clientAge == "old" {
				return
			}
			// The peers have 1 to 4 cores, in the order in which they joined.
			if p := route.command("fleet", "--by", "age", "--json").exits(0); decode[census](p).cores() != "new:2:6/6 old:2:4/4" {
				t.Error(p)
			}
			p := route.command("query", "-n", "2", "--same", "age", "--json").exits(0)
			if !slices.Equal(decode[answer](p).names(), []string{"old-desk", "old-worker"}) {
				t.Error(p)
			}
			route.command("fleet", "--by", "teir").exits(1, `no peer has the key "teir"; did you mean "tier"?`)
		})
	})
}
