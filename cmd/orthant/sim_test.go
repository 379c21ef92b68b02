package main

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func runSim(args ...string) (code int, stdout, stderr string) {
	var out, errs bytes.Buffer
	a := &app{stdin: strings.NewReader(""), stdout: &out, stderr: &errs}
	return a.execute(append([]string{"sim"}, args...)), out.String(), errs.String()
}

func simFile(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "input.csv")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestSimReportsInJSONAndPlots(t *testing.T) {
	fleet := simFile(t, "name,cpu,mem,net,site\na,4,8GiB,1Gbps,lyon\nb,32,128GiB,10Gbps,nancy\n")
	requests := simFile(t, "name,cpu,mem,net,site\nr1,0.5,1GiB,,\nr2,8,,5Gbps,nancy\nr3,64,,,\n")
	svg := filepath.Join(t.TempDir(), "cost.svg")
	code, stdout, stderr := runSim("--json", "--peers", "30", "--lookups", "10", "--fleet", fleet, "--requests", requests, "--svg", svg)
	var r struct {
		Peers         int
		Recall        float64
		ExactLinks    float64 `json:"exact_links"`
		Rounds, Asked struct{ Median, P99 float64 }
		Idle          float64 `json:"idle_bytes_per_second"`
		Requests      struct{ Right int }
		Sizes         []struct{ Peers int }
	}
	if err := json.Unmarshal([]byte(stdout), &r); code != 0 || err != nil {
		t.Fatalf("exit %d, %v: %s", code, err, stderr)
	}
	if r.Peers != 30 || r.Recall != 1 || r.ExactLinks != 1 || r.Rounds.Median < 1 || r.Asked.P99 < 1 || r.Idle <= 0 || r.Requests.Right != 3 || len(r.Sizes) != 3 {
		t.Errorf("%+v", r)
	}
	if plot, err := os.ReadFile(svg); err != nil || !bytes.HasPrefix(plot, []byte("<svg")) {
		t.Errorf("%.20q, %v", plot, err)
	}
}

func TestSimPrintsEveryStage(t *testing.T) {
	code, stdout, _ := runSim("--peers", "12", "--lookups", "5", "--preload", "--free", "0.5", "--crash", "0.3", "--split", "1m", "--churn", "0.01")
	for _, want := range []string{"precomputed tables", "100% exact", "Euclidean", "busy", "0 relapses", "healed split", "churn"} {
		if code != 0 || !strings.Contains(stdout, want) {
			t.Errorf("exit %d, and no %q in\n%s", code, want, stdout)
		}
	}
}

func TestSimRefusesBadInput(t *testing.T) {
	for want, args := range map[string][]string{
		"0.3 for 30%":      {"--crash", "30"},
		"limit of 1000000": {"--peers", "1000001"},
		"at most 250000":   {"--peers", "250001", "--preload=false"},
		"limits of 1 to":   {"--peers", "0"},
		"give one":         {"--peers", "5", "--sizes", "5,6"},
		"named twice":      {"--axes", "cpu,cpu"},
		"line 2":           {"--fleet", simFile(t, "name,cpu,mem\na,4,8\n")},
		"missing.csv":      {"--requests", "missing.csv"},
	} {
		if code, stdout, stderr := runSim(args...); code != 2 || stdout != "" || !strings.Contains(stderr, want) {
			t.Errorf("%v: exit %d, %s", args, code, stderr)
		}
	}
}
