package space

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/orthant/orthant/space/sheet"
)

// This file knows the lists of machines that other batch systems print, by headings that only they use.

const slurmCommand = `sinfo -N -o '%N %c %m %d %G'`

// uselessListings are the listings that do not say how many cores a machine has, each with a command whose output does.
var uselessListings = []struct {
	keys          []string
	what, command string
}{
	{[]string{"partition", "avail", "timelimit", "nodelist"}, "Slurm's list of partitions", slurmCommand},
	{[]string{"opsys", "activity", "loadav"}, "HTCondor's list of slots", "condor_status -af:h Machine TotalCpus TotalMemory"},
	{[]string{"status", "roles", "age", "version"}, "kubectl's list of nodes",
		"kubectl get nodes -o custom-columns=NAME:.metadata.name,CPU:.status.capacity.cpu,MEM:.status.capacity.memory"},
}

func checkListing(header sheet.Row, columns []column) error {
	for _, listing := range uselessListings {
		if hasKeys(columns, listing.keys...) && !slices.Contains(standardKeys(header.Cells), CPU) {
			return fmt.Errorf("line %d heads %s, which does not say how many cores each machine has; use the output of: %s", header.Line, listing.what, listing.command)
		}
	}
	return nil
}

func hasKeys(columns []column, keys ...string) bool {
	return !slices.ContainsFunc(keys, func(key string) bool { return indexOfKey(columns, key) < 0 })
}

func fromSlurm(columns []column) bool {
	return hasKeys(columns, "nodelist") || hasKeys(columns, "hostnames")
}

func fromCondor(columns []column) bool { return hasKeys(columns, "machine", "totalcpus") }

// documentedUnit returns the unit in which the tool that printed a column says that it counts, or "".
func documentedUnit(columns []column, c column) string {
	heading := fold(c.heading)
	if fromSlurm(columns) && (heading == "memory" || heading == "tmp_disk") || fromCondor(columns) && heading == "totalmemory" {
		return "MiB"
	}
	return ""
}

// onePerMachine keeps each machine's first row: Slurm prints one for each partition, and HTCondor for each slot.
func onePerMachine(columns []column, rows []sheet.Row) ([]sheet.Row, error) {
	name := indexOfKey(columns, nameKey)
	if name < 0 || !fromSlurm(columns) && !fromCondor(columns) {
		return rows, nil
	}
	var kept []sheet.Row
	seen := map[string]bool{}
	for _, row := range rows {
		machine := row.Cell(columns[name].index)
		if strings.ContainsAny(machine, "[,") {
			return nil, fmt.Errorf("line %d: %.40q stands for several machines; give each a row, as does: %s", row.Line, machine, slurmCommand)
		}
		if !seen[machine] {
			seen[machine], kept = true, append(kept, row)
		}
	}
	return kept, nil
}

var slurmGPUs = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`(?:^|,)gpu(?::[^:,(]+)?:(\d+)`) })

// readSlurmGPUs counts the devices in a GRES column, whose cells are like gpu:a100:4(S:0-1).
func readSlurmGPUs(columns []column, rows []sheet.Row, machines []Machine) {
	gres := indexOfKey(columns, "gres")
	if gres < 0 || !fromSlurm(columns) || hasKeys(columns, GPU) {
		return
	}
	for i, row := range rows {
		for _, kind := range slurmGPUs().FindAllStringSubmatch(row.Cell(columns[gres].index), -1) {
			count, _ := strconv.ParseFloat(kind[1], 64) // Machine.Check refuses one that is out of range.
			machines[i].setAttribute(GPU, machines[i].Capacity[GPU]+count)
		}
	}
}
