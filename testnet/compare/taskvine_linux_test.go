package compare

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// vineTuning queues tasks at the workers, so that no core waits for the manager. No more than one runs on each core.
const vineTuning = "resource-submit-multiplier=4"

// findTaskVine returns the folder of vine_worker, beside which conda puts the Python that has its bindings.
func findTaskVine(l *lab) string {
	worker := "vine_worker"
	if prefix := os.Getenv("ORTHANT_TASKVINE"); prefix != "" {
		worker = filepath.Join(prefix, "bin", worker)
	}
	path, err := exec.LookPath(worker)
	if err != nil {
		lacks(l.tb, "install conda-forge's ndcctools, and put it on PATH or its prefix in ORTHANT_TASKVINE", err)
	}
	return filepath.Dir(path)
}

// taskVine takes settings of the manager, each as NAME=VALUE.
func taskVine(tuning ...string) pipelineSystem {
	return func(l *lab, items int) func() {
		bin := findTaskVine(l)
		script, err := filepath.Abs("testdata/taskvine.py")
		must(l.tb, err)
		command := func(args ...string) *exec.Cmd {
			cmd := l.command(args...)
			// A manager with no project name needs no catalog. This replaces the public one all the same.
			cmd.Env = append(cmd.Env, "CATALOG_HOST=127.0.0.1")
			return cmd
		}
		manager := command(append([]string{filepath.Join(bin, "python"), script, fmt.Sprint(workers), fmt.Sprint(items), expandCommand, reduceCommand, mergeCommand}, tuning...)...)
		orders, err := manager.StdinPipe()
		must(l.tb, err)
		said := l.start(manager)
		port := said()
		for i := range workers {
			l.start(command(filepath.Join(bin, "vine_worker"), "--cores", fmt.Sprint(coresEach), "--gpus", "0",
				"--workspace", filepath.Join(l.dir, fmt.Sprint("worker", i)), "127.0.0.1", port))
		}
		said()
		l.tb.Cleanup(func() {
			if l.triedToLeave() {
				l.tb.Error("TaskVine tried to reach an address beyond loopback")
			}
		})
		return func() {
			_, err := fmt.Fprintln(orders)
			must(l.tb, err)
			said()
		}
	}
}
