//go:build linux

package e2e

import (
	"cmp"
	"encoding/csv"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// A fileRow is a machine of the Grid'5000 file. It is read and judged with no code of the product's.
type fileRow struct {
	cells   map[string]string
	amounts map[string]float64
}

var (
	fileUnits  = map[string]float64{"cpu": 1, "mem": 1 << 30, "disk": 1e9, "gpu": 1}
	fileLabels = []string{"site", "cluster", "gpu_model", "cpu_vendor", "arch"}
)

func readRows(b *testing.B, path string, names []string) (rows []fileRow) {
	records, err := csv.NewReader(strings.NewReader(read(path))).ReadAll()
	must(b, err)
	for _, record := range records[1:] {
		row := fileRow{cells: map[string]string{}, amounts: map[string]float64{}}
		for i, heading := range records[0] {
			row.cells[heading] = record[i]
		}
		for key, unit := range fileUnits {
			number, err := strconv.ParseFloat(strings.TrimRight(row.cells[key], "GiB"), 64)
			must(b, err)
			row.amounts[key] = number * unit
		}
		if slices.Contains(names, row.cells["name"]) {
			rows = append(rows, row)
		}
	}
	return rows
}

// waste is as docs/requirements.md defines it, for a row that meets the floors.
func (r fileRow) waste(floors map[string]float64) (waste int) {
	class := func(key string, amount float64) int {
		if key == "mem" || key == "disk" {
			amount /= 1 << 30
		}
		if amount == 0 {
			return 0
		}
		return 17 + int(math.Round(4*math.Log2(amount)))
	}
	for key, amount := range r.amounts {
		waste += class(key, amount) - class(key, floors[key])
	}
	if r.amounts["gpu"] > 0 && floors["gpu"] == 0 {
		waste += 6 << 16
	}
	return waste
}

// scanGroups returns the rows that meet the floors, by their value of the label, the best fit first.
func scanGroups(rows []fileRow, floors map[string]float64, label string) map[string][]fileRow {
	groups := map[string][]fileRow{}
	for _, row := range slices.SortedFunc(slices.Values(rows), func(x, y fileRow) int {
		return cmp.Or(x.waste(floors)-y.waste(floors), strings.Compare(x.cells["name"], y.cells["name"]))
	}) {
		if row.amounts["cpu"] >= floors["cpu"] && row.amounts["mem"] >= floors["mem"] && row.amounts["gpu"] >= floors["gpu"] {
			groups[row.cells[label]] = append(groups[row.cells[label]], row)
		}
	}
	return groups
}

func checkCensus(b *testing.B, p *process, groups map[string][]fileRow) {
	got := decode[census](p.exits(0))
	if !got.Complete || len(got.Groups) != len(groups) {
		b.Fatalf("want %d groups: %s", len(groups), p)
	}
	for value, rows := range groups {
		sum := map[string]float64{}
		for _, row := range rows {
			for key, amount := range row.amounts {
				sum[key] += amount
			}
		}
		want := censusGroup{Value: value, Peers: len(rows), Capacity: sum, Free: sum}
		if !slices.ContainsFunc(got.Groups, func(g censusGroup) bool { return reflect.DeepEqual(g, want) }) {
			b.Fatalf("want %+v: %s", want, p)
		}
	}
}

// checkSame returns the answer, and whether it has a group.
func checkSame(b *testing.B, p *process, groups map[string][]fileRow, floors map[string]float64, k int) (got sameAnswer, found bool) {
	var best matchGroup
	var bestNames []string
	most := 0
	for _, value := range slices.Sorted(maps.Keys(groups)) {
		if value == "" {
			continue
		}
		if most = max(most, len(groups[value])); len(groups[value]) < k {
			continue
		}
		group, names := matchGroup{Value: value, Peers: k}, []string{}
		for _, row := range groups[value][:k] {
			group.Waste, names = group.Waste+row.waste(floors), append(names, row.cells["name"])
		}
		if bestNames == nil || group.Waste < best.Waste {
			best, bestNames = group, slices.Sorted(slices.Values(names))
		}
	}
	if bestNames == nil {
		got = decode[sameAnswer](p.exits(1))
		if len(got.Matches) > 0 || got.Largest.Peers != most || most > 0 && len(groups[got.Largest.Value]) != most {
			b.Fatalf("want no group, and the largest to have %d: %s", most, p)
		}
		return got, false
	}
	if got = decode[sameAnswer](p.exits(0)); !got.Complete || got.Group != best || !slices.Equal(got.names(), bestNames) {
		b.Fatalf("want %+v of %v: %s", best, bestNames, p)
	}
	return got, true
}

// BenchmarkGroupsEqualAScan checks `query --same` and `fleet --by` on real machines against a scan of their file.
// Every tenth question comes from a visitor, which needs two lookups in the larger fleet. The costs reported are a member's.
func BenchmarkGroupsEqualAScan(b *testing.B) {
	for _, peers := range []int{100, 300} {
		b.Run(fmt.Sprint(peers), func(b *testing.B) {
			path := grid5000(b)
			m := startTestnet(b, peers, "--fleet", path)
			rows := readRows(b, path, m.query("--all").names())
			if len(rows) != peers {
				b.Fatalf("%d rows of the file answered", len(rows))
			}
			for b.Loop() {
				checkGroups(b, m, rows)
			}
		})
	}
}

func checkGroups(b *testing.B, m *machine, rows []fileRow) {
	for _, label := range fileLabels {
		checkCensus(b, m.orthant("fleet", "--json", "--by", label), scanGroups(rows, nil, label))
	}
	whole := m.orthant("fleet", "--json")
	checkCensus(b, whole, scanGroups(rows, nil, ""))

	const questions = 100
	random := rand.New(rand.NewPCG(1, 2))
	var asked []int
	withGroup := 0
	for question := range questions {
		floors, terms := map[string]float64{}, []string{"--json"}
		like := rows[random.IntN(len(rows))]
		for _, key := range []string{"cpu", "mem", "gpu"} {
			if random.IntN(2) == 0 {
				floors[key], terms = like.amounts[key], append(terms, key+"="+like.cells[key])
			}
		}
		label, k := fileLabels[random.IntN(len(fileLabels))], 1+random.IntN(16)
		groups, visits := scanGroups(rows, floors, label), question%10 == 0
		if visits {
			terms = append(terms, "--dir", b.TempDir(), "--bootstrap", m.Addrs[0])
		}
		checkCensus(b, m.orthant(slices.Concat([]string{"fleet", "--by", label}, terms)...), groups)
		p := m.orthant(slices.Concat([]string{"query", "-n", fmt.Sprint(k), "--same", label}, terms)...)
		if got, found := checkSame(b, p, groups, floors, k); found {
			if withGroup++; !visits {
				asked = append(asked, got.Asked)
			}
		}
	}
	if withGroup < questions/3 || withGroup == questions {
		b.Fatalf("%d of the questions have a group, which tests too little", withGroup)
	}
	slices.Sort(asked)
	b.ReportMetric(float64(withGroup), "with-a-group")
	b.ReportMetric(float64(asked[len(asked)/2]), "same-median-asked")
	b.ReportMetric(float64(asked[len(asked)-1]), "same-most-asked")
	b.ReportMetric(float64(decode[census](whole).Asked), "fleet-asked")
}
