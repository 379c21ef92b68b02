//go:build linux

package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

// bubblewrapLine returns the options that a peer gives bwrap, and makes the folders that they name.
func bubblewrapLine(b *testing.B, m *machine, path string) []string {
	bwrap, err := exec.LookPath("bwrap")
	if err != nil {
		b.Skip("install bubblewrap")
	}
	tools, copied := openFolder(b), m.path("line")
	writeProgram(b, filepath.Join(tools, "bwrap"), "/bin/cat /proc/self/fd/3 > "+copied+"; exec "+bwrap+` "$@"`)
	must(b, os.Chmod(filepath.Join(tools, "bwrap"), 0o755))
	m.env = []string{"PATH=" + tools + ":" + path}
	m.serve("--sandbox").orthant("run", "--", "true").exits(0)
	m.peer.kill()
	// The peer that is measured has the same PATH, and so the same line.
	must(b, os.Remove(filepath.Join(tools, "bwrap")))
	options := strings.Split(strings.TrimSuffix(read(copied), "\x00"), "\x00")
	own := filepath.Join(m.dir, "xargs")
	for i, option := range options {
		if strings.HasPrefix(option, filepath.Join(m.dir, "work")) {
			options[i] = own + strings.TrimPrefix(option, m.dir)
			launch(b, m.command("mkdir", "-p", options[i])).exits(0)
		}
	}
	return slices.Concat([]string{bwrap}, options, []string{"--", "true"})
}

// BenchmarkSandbox compares a batch on a peer with a sandbox, from submission to the last result, with xargs running the same bwrap line.
func BenchmarkSandbox(b *testing.B) {
	b.Run("service", func(b *testing.B) {
		if os.Geteuid() != 0 {
			b.Skip("be root")
		}
		compareWithXargs(b, newService, systemPath)
	})
	b.Run("login", func(b *testing.B) { compareWithXargs(b, newMachine, os.Getenv("PATH")) })
}

func compareWithXargs(b *testing.B, newHost func(testing.TB) *machine, path string) {
	// Short batches in turn keep a change in the machine's speed from favouring either.
	const count = 250
	m := newHost(b)
	line := bubblewrapLine(b, m, path)
	m.serve("--sandbox", "--set", "cpu=4")
	// Part of bwrap's work is done by a process that it does not wait for. So xargs runs as a command, whose orphans are counted.
	plain := newHost(b).serve()
	xargs := append([]string{"--", "sh", "-c", fmt.Sprint("seq ", count, ` | xargs -P4 -n1 "$@"`), "sh"}, line...)
	var cpu, wall, xargsCPU, xargsWall float64
	for b.Loop() {
		before, began := m.peer.cpu(), time.Now()
		client := m.orthant("run", "--array", fmt.Sprint("1-", count), "--", "true").exits(0)
		wall += time.Since(began).Seconds()
		cpu += (m.peer.cpu() - before + client.cpu()).Seconds()

		used := decode[struct {
			Subtasks []struct {
				Seconds float64
				CPU     float64 `json:"cpu_seconds"`
			}
		}](plain.orthant(append([]string{"run", "--json"}, xargs...)...).exits(0)).Subtasks[0]
		xargsCPU, xargsWall = xargsCPU+used.CPU, xargsWall+used.Seconds
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(1000*cpu/float64(count*b.N), "cpu-ms/command")
	b.ReportMetric(1000*xargsCPU/float64(count*b.N), "xargs-cpu-ms/command")
	b.ReportMetric(cpu/xargsCPU, "x-xargs-cpu")
	b.ReportMetric(wall/xargsWall, "x-xargs-time")
}
