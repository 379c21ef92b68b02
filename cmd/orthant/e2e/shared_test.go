//go:build linux

package e2e

import (
	"os"
	"testing"
)

func TestASharedInputIsTheSameForEveryCommandAndNeverComesBack(t *testing.T) {
	t.Parallel()
	m := newMachine(t).serve()
	m.plant(map[string]string{
		"data/ref/genome": "ACGT",
		"env/bin/analyse": "#!/bin/sh\ncat data/ref/genome > data/out\nchmod u+w data/ref/genome && echo spoilt > data/ref/genome\nfind data/ref -type f\n",
	})
	must(t, os.Chmod(m.path("env/bin/analyse"), 0o755))
	m.orthant("run", "--array", "1-3", "--max-running", "1", "--shared", "data/ref", "--shared", "env", "--env", "PATH=env/bin:"+os.Getenv("PATH"),
		"--output", "*", "--results", "out", "--", "analyse").exits(0)
	for _, result := range []string{"out/1", "out/2", "out/3"} {
		m.wantListing(result, "data", "stderr", "stdout")
		m.wantListing(result+"/data", "out")
		m.wantFiles(map[string]string{result + "/data/out": "ACGT", result + "/stdout": "data/ref/genome"})
	}
	// An ordinary input is copied from the cache, which the commands have not reached either.
	m.orthant("run", "--array", "1-1", "--input", "data/ref", "--results", "later", "--", "cat", "data/ref/genome").exits(0)
	m.wantFiles(map[string]string{"later/1/stdout": "ACGT"})
}
