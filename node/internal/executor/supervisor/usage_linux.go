package supervisor

import (
	"os"
	"strconv"
	"strings"
)

const maxrssUnit = 1024

// memoryTogether returns the bytes that all descendants hold now, counting a
// page that they share once. It returns 0 where a cheap look shows that the sum
// would be no news: there is one process, or they cannot hold more than known.
// The first few descendants may be wrappers, which are left out.
func memoryTogether(known int64, wrappers int) int64 {
	pids := descendants("self")
	pids = pids[min(wrappers, len(pids)):]
	if len(pids) < 2 || sumOver(pids, "status", "\nVmRSS:") <= known {
		return 0
	}
	return sumOver(pids, "smaps_rollup", "\nPss:")
}

func descendants(pid string) (all []string) {
	threads, _ := os.ReadDir("/proc/" + pid + "/task")
	for _, thread := range threads {
		children, _ := os.ReadFile("/proc/" + pid + "/task/" + thread.Name() + "/children")
		for child := range strings.FieldsSeq(string(children)) {
			all = append(append(all, child), descendants(child)...)
		}
	}
	return all
}

// sumOver adds up a line such as "Pss:  1024 kB" from one file of each process.
func sumOver(pids []string, file, key string) (bytes int64) {
	for _, pid := range pids {
		text, _ := os.ReadFile("/proc/" + pid + "/" + file)
		_, rest, _ := strings.Cut(string(text), key)
		number, _, _ := strings.Cut(rest, "kB")
		kibibytes, _ := strconv.ParseInt(strings.TrimSpace(number), 10, 64)
		bytes += kibibytes << 10
	}
	return bytes
}
