// Package cgroup reads the limits that Linux control groups put on this
// process, and makes groups below the process's own to limit its commands.
package cgroup

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// A Chain is the group of this process in one hierarchy, then its ancestors.
type Chain struct {
	Dirs []string
	V2   bool
}

// Find returns the chain that governs a controller such as "cpu" or "memory",
// reading /proc and /sys below root. On a hybrid host, a controller that is
// bound to a v1 hierarchy is governed there. Without cgroups the chain is empty.
func Find(root, controller string) Chain {
	var unified string
	for line := range strings.Lines(read(root, "proc/self/cgroup")) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		switch {
		case len(fields) != 3:
		case fields[1] == "":
			unified = fields[2]
		case listed(fields[1], controller):
			return Chain{Dirs: locate(root, fields[2], "cgroup", controller)}
		}
	}
	if unified == "" {
		return Chain{}
	}
	return Chain{Dirs: locate(root, unified, "cgroup2", controller), V2: true}
}

// locate turns a group's name into its folder and those of its ancestors. A
// container may have only a subtree mounted, which hides the ancestors above it.
func locate(root, group, fsType, controller string) []string {
	for line := range strings.Lines(read(root, "proc/self/mountinfo")) {
		before, after, _ := strings.Cut(line, " - ")
		mount, fs := strings.Fields(before), strings.Fields(after)
		if len(mount) < 5 || len(fs) < 3 || fs[0] != fsType {
			continue
		}
		if fsType == "cgroup" && !listed(fs[2], controller) {
			continue
		}
		below, err := filepath.Rel(MountPath(mount[3]), group)
		if err != nil || !filepath.IsLocal(below) {
			continue
		}
		top := filepath.Join(root, MountPath(mount[4]))
		var dirs []string
		for ; below != "."; below = filepath.Dir(below) {
			dirs = append(dirs, filepath.Join(top, below))
		}
		return append(dirs, top)
	}
	return nil
}

// MountPath reads a path as a field of mountinfo spells it.
func MountPath(field string) string {
	return strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`).Replace(field)
}

func listed(commaSeparated, word string) bool {
	return slices.Contains(strings.Split(commaSeparated, ","), word)
}

// A Limit is an amount and the file that sets it.
type Limit struct {
	Value float64
	File  string
}

// CPU returns the tightest quota on the chain, in cores, or host if that is less.
func (c Chain) CPU(host Limit) Limit {
	for _, dir := range c.Dirs {
		file, period := "cpu.cfs_quota_us", read(dir, "cpu.cfs_period_us")
		if c.V2 {
			file = "cpu.max"
		}
		quota := read(dir, file)
		if c.V2 {
			quota, period, _ = strings.Cut(quota, " ")
		}
		if q, p := number(quota), number(period); q > 0 && p > 0 && q/p < host.Value {
			host = Limit{q / p, filepath.Join(dir, file)}
		}
	}
	return host
}

// Memory returns the tightest limit on the chain, in bytes, or host if that is less.
func (c Chain) Memory(host Limit) Limit {
	file := c.memoryFiles().limit
	for _, dir := range c.Dirs {
		if limit := number(read(dir, file)); limit > 0 && limit < host.Value {
			host = Limit{limit, filepath.Join(dir, file)}
		}
	}
	return host
}

// MemoryRoom returns the bytes that can be taken before some group on the chain
// reaches its limit, or host if that is less. Cached files count as room,
// because the kernel drops them first.
func (c Chain) MemoryRoom(host float64) float64 {
	files := c.memoryFiles()
	for _, dir := range c.Dirs {
		limit := number(read(dir, files.limit))
		if limit <= 0 {
			continue
		}
		stat := read(dir, "memory.stat")
		cached := counter(stat, files.prefix+"active_file") + counter(stat, files.prefix+"inactive_file")
		used := max(0, number(read(dir, files.usage))-cached)
		host = min(host, max(0, limit-used))
	}
	return host
}

type memoryFiles struct{ limit, usage, prefix string }

func (c Chain) memoryFiles() memoryFiles {
	if c.V2 {
		return memoryFiles{"memory.max", "memory.current", ""}
	}
	return memoryFiles{"memory.limit_in_bytes", "memory.usage_in_bytes", "total_"}
}

// read returns a control file's text, which is empty where the file is absent.
func read(dir, name string) string {
	data, _ := os.ReadFile(filepath.Join(dir, name))
	return strings.TrimSpace(string(data))
}

// number returns 0 for every spelling of "no limit": "max", "-1" and nothing.
func number(text string) float64 {
	n, _ := strconv.ParseUint(text, 10, 64)
	return float64(n)
}

// counter picks one value from a file of "key value" lines.
func counter(text, key string) float64 {
	for line := range strings.Lines(text) {
		if value, ok := strings.CutPrefix(line, key+" "); ok {
			return number(strings.TrimSpace(value))
		}
	}
	return 0
}
