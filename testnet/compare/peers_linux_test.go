package compare

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"
)

const jobFile = `tasks:
  - name: expand
    array: 1-%d
    inputs: ["items/{}"]
    shared: [reference]
    command: [sh, -c, %q]
    outputs: [expanded]
    temporary: true
  - name: reduce
    for_each: expand
    command: [sh, -c, %q]
    outputs: [sum]
    temporary: true
  - name: merge
    after: [reduce]
    command: [sh, -c, %q]
    outputs: [merged]
`

// profiles names a folder that gets the program, and a CPU profile of each peer.
var profiles = os.Getenv("ORTHANT_PROFILES")

func buildOrthant(l *lab) string {
	program, args := filepath.Join(l.dir, "orthant"), []string{"-ldflags=-s"}
	if profiles != "" {
		overlay := filepath.Join(l.dir, "overlay.json")
		must(l.tb, os.WriteFile(overlay, []byte(`{"Replace": {"cmd/orthant/profile.go": "testnet/compare/testdata/profile.go"}}`), 0o644))
		program, args = filepath.Join(profiles, "orthant"), []string{"-overlay", overlay}
	}
	if out, err := exec.Command("go", append(append([]string{"build", "-C", "../..", "-o", program}, args...), "./cmd/orthant")...).CombinedOutput(); err != nil {
		l.tb.Fatalf("%v: %s", err, out)
	}
	return program
}

// orthantPipeline has the defaults of `orthant run`, so the job has three keepers.
func orthantPipeline(l *lab, items int) func() {
	program := buildOrthant(l)
	must(l.tb, os.WriteFile(filepath.Join(l.dir, "key"), l.run(program, "keygen"), 0o600))
	must(l.tb, os.WriteFile(filepath.Join(l.dir, "job.yaml"), fmt.Appendf(nil, jobFile, items, expandCommand, reduceCommand, mergeCommand), 0o644))
	names := []string{"submitter"}
	bootstrap := startPeer(l, program, names[0], 0)
	for i := range workers {
		names = append(names, fmt.Sprint("worker", i))
		startPeer(l, program, names[i+1], coresEach, "--bootstrap", bootstrap)
	}
	for _, name := range names {
		awaitFleet(l, program, name)
	}
	return func() { l.run(program, "run", "--dir", names[0], "-f", "job.yaml", "--into", ".") }
}

// startPeer returns the address of a peer whose state folder has its name.
func startPeer(l *lab, program, name string, cores int, flags ...string) string {
	cmd := l.command(append([]string{
		program, "node", "--json", "--dir", name, "--name", name, "--listen", "/ip4/127.0.0.1/tcp/0", "--swarm-key", "key", "--allow", "members",
		"--set", fmt.Sprintf("cpu=%d,mem=8GiB,disk=100GB,gpu=0", cores),
	}, flags...)...)
	if profiles != "" {
		cmd.Env = append(cmd.Env, "CPU_PROFILE="+filepath.Join(profiles, name+".pprof"))
	}
	var listening struct{ Addrs []string }
	said := l.start(cmd)
	must(l.tb, json.Unmarshal([]byte(said()), &listening))
	if profiles != "" {
		l.tb.Cleanup(func() {
			must(l.tb, cmd.Process.Signal(syscall.SIGUSR1))
			said() // It has written the profile.
		})
	}
	return listening.Addrs[0]
}

func awaitFleet(l *lab, program, name string) {
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(50 * time.Millisecond) {
		var answer struct{ Matches []struct{} }
		out, _ := l.command(program, "query", "--dir", name, "--all", "--json").Output()
		if json.Unmarshal(out, &answer) == nil && len(answer.Matches) == 1+workers {
			return
		}
		if time.Now().After(deadline) {
			l.tb.Fatalf("%s sees only %s", name, out)
		}
	}
}
