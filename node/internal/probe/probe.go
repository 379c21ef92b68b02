// Package probe finds out what this host can offer, where each figure came
// from, and how much of it is idle now.
package probe

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"

	"github.com/shirou/gopsutil/v4/common"
	"github.com/shirou/gopsutil/v4/cpu"
	"github.com/shirou/gopsutil/v4/disk"
	"github.com/shirou/gopsutil/v4/mem"

	"github.com/orthant/orthant/node/internal/cgroup"
	"github.com/orthant/orthant/space"
)

// Host is what the probe found. A figure that could not be had is absent.
type Host struct {
	Capacity space.Amounts
	Labels   space.Labels
	Sources  map[string]string // for each attribute and label, where it came from
	GPUs     []string          // the UUIDs of the usable devices
	Warnings []string

	system  system
	workDir string
	cpus    cpuSet
	memory  cgroup.Chain
	gauge   gauge
	cards   []gpu    // all that nvidia-smi lists
	visible []string // the items of the peer's CUDA_VISIBLE_DEVICES
}

// system is the probe's whole view of the outside.
type system struct {
	root      string // holds proc and sys
	diskUsage func(path string) (*disk.UsageStat, error)
}

// Detect probes the host. workDir is where commands will run; it need not
// exist yet. What cannot be read becomes a warning, never a failure.
func Detect(ctx context.Context, workDir string) *Host {
	return system{root: "/", diskUsage: disk.Usage}.detect(ctx, workDir)
}

func (s system) detect(ctx context.Context, workDir string) *Host {
	h := &Host{
		Capacity: space.Amounts{},
		Labels:   space.Labels{},
		Sources:  map[string]string{},
		system:   s,
		workDir:  workDir,
		cpus:     s.allowedCPUs(),
		memory:   cgroup.Find(s.root, "memory"),
	}
	ctx = s.context(ctx)
	h.label("os", runtime.GOOS, "this build")
	h.label("arch", architecture(), "this build")
	h.findCPU(ctx)
	h.findClock(ctx)
	h.findMemory(ctx)
	h.findDisk()
	h.findLink()
	h.findRuntimes()
	h.findGPUs(ctx, gpuTimeouts)
	return h
}

// context points gopsutil at the same /proc and /sys as the rest of the probe.
func (s system) context(ctx context.Context) context.Context {
	return context.WithValue(ctx, common.EnvKey, common.EnvMap{
		common.HostProcEnvKey: filepath.Join(s.root, "proc"),
		common.HostSysEnvKey:  filepath.Join(s.root, "sys"),
	})
}

func (h *Host) set(key string, value float64, source string) {
	h.Capacity[key], h.Sources[key] = value, source
}

func (h *Host) label(key, value, source string) {
	h.Labels[key], h.Sources[key] = value, source
}

func (h *Host) warn(format string, args ...any) {
	h.Warnings = append(h.Warnings, fmt.Sprintf(format, args...))
}

// architecture uses the names of Linux's `uname -m` on every system, so that
// one requirement covers a mixed fleet.
func architecture() string {
	switch runtime.GOARCH {
	case "amd64":
		return "x86_64"
	case "arm64":
		return "aarch64"
	}
	return runtime.GOARCH
}

func (h *Host) findCPU(ctx context.Context) {
	host := cgroup.Limit{Value: float64(runtime.NumCPU()), File: "logical processors"}
	if all, err := cpu.TimesWithContext(ctx, true); err == nil && len(all) > 0 {
		h.gauge.cpu = h.cpus.sample(all)
		if usable := h.gauge.cpu.cores; usable > 0 {
			host.Value = float64(usable)
			if usable < len(all) {
				host.File = fmt.Sprintf("cpuset or affinity (%d of %d logical processors)", usable, len(all))
			}
		}
	}
	limit := cgroup.Find(h.system.root, "cpu").CPU(host)
	h.set(space.CPU, limit.Value, limit.File)
}

// leastMHz is below any real clock. Some systems report gigahertz in its place.
const leastMHz = 100

func (h *Host) findClock(ctx context.Context) {
	processors, _ := cpu.InfoWithContext(ctx)
	var fastest float64
	for _, p := range processors {
		fastest = max(fastest, p.Mhz)
	}
	if fastest >= leastMHz {
		h.set(space.MHz, float64(int(fastest+0.5)), "clock of the fastest processor")
	}
}

func (h *Host) findMemory(ctx context.Context) {
	stat, err := mem.VirtualMemoryWithContext(ctx)
	if err != nil || stat.Total == 0 {
		h.warn("cannot read the size of memory; give it with --set mem=SIZE")
		return
	}
	limit := h.memory.Memory(cgroup.Limit{Value: float64(stat.Total), File: "physical memory"})
	h.set(space.Mem, limit.Value, limit.File)
}

// findDisk offers the free space, not the disk's size: what other files take
// does not come back by waiting, so no job should queue for it.
func (h *Host) findDisk() {
	usage, err := h.workDisk()
	if err != nil {
		h.warn("cannot measure the disk of %s: %v; give it with --set disk=SIZE", h.workDir, err)
		return
	}
	size := space.FormatQuantity(space.Disk, float64(usage.Total))
	h.set(space.Disk, float64(usage.Free), fmt.Sprintf("free space at %s, on a disk of %s", h.workDir, size))
	if usage.Fstype == "tmpfs" || usage.Fstype == "ramfs" {
		h.warn("the work folder %s is on %s, so its files take memory and vanish at a reboot; choose a --dir on a disk",
			h.workDir, usage.Fstype)
	}
}

// workDisk measures the disk on which the work folder is, or will be made.
func (h *Host) workDisk() (*disk.UsageStat, error) {
	dir := h.workDir
	for {
		if _, err := os.Stat(dir); err == nil || filepath.Dir(dir) == dir {
			return h.system.diskUsage(dir)
		}
		dir = filepath.Dir(dir)
	}
}

// findLink takes the fastest interface that has hardware behind it: bridges,
// tunnels and container links report speeds that are made up.
func (h *Host) findLink() {
	devices, _ := filepath.Glob(filepath.Join(h.system.root, "sys/class/net/*/device"))
	for _, device := range devices {
		file := filepath.Join(filepath.Dir(device), "speed")
		text, _ := os.ReadFile(file)
		mbps, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 32)
		// Drivers spell "unknown" as -1 in 16 or 32 bits, signed or not.
		if err != nil || mbps <= 0 || mbps == 0xffff {
			continue
		}
		if rate := float64(mbps) * 1e6; rate > h.Capacity[space.Net] {
			h.set(space.Net, rate, file)
		}
	}
}
