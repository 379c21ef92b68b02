//go:build linux

package e2e

import (
	"strings"
	"testing"
)

func TestABadRequirementNamesTheTermAndTheFix(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	for term, fix := range map[string]string{
		"mem=32":             "32GiB",
		"mem=99999999999TiB": "use a smaller value",
		"cpu=-1":             "use 0 or more",
		"cpu=NaN":            "write it like 8",
		"mem=64GiB..16GiB":   "mem=16GiB..64GiB",
		"cuda_name>=abc":     "cuda_name=abc",
	} {
		m.orthant("query", "os=linux", term).exits(2, term, fix)
		m.orthant("run", "--need", term, "--", "true").exits(2, term, fix)
	}
}

func TestBadInputExits2(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	write(t, m.path("bad.key"), "hello\n")
	write(t, m.path("fleet.csv"), "name,cpu,mem\na,4,8GiB\nb,four,8GiB\n")
	write(t, m.path("job.yaml"), "command: true\nneeds: cpu=1\n")
	write(t, m.path("config.yaml"), "name: a\nalow: members\n")
	for line, want := range map[string]string{
		"quary":                                 "query",
		"help quary":                            "query",
		"completion tcsh":                       "tcsh",
		"sim --fleet fleet.csv --svg fleet.csv": "would overwrite",
		"query --nope":                          "--help",
		"query --bootstrap 10.0.0.1:400":        "multiaddr",
		"query cpu":                             "put the term in quotes",
		"run --need cpu=1 mem=32 -- true":       "32GiB",
		"run --need cpu=1 mem=1GiB":             "no command",
		"node --cache-size 20":                  "20GiB",
		"node --keep-size 20":                   "20GiB, or none",
		"run --keepers 2 -- true":               "1, 3, 5 or 7",
		"run --keepers 0 -- true":               "use 1",
		"cancel abc 9-1":                        "1-9",
		"retry abc --need mem=32":               "32GiB",
		"takeover abc":                          "orthant node",
		"query -n 0":                            "1 or more",
		"query --route best":                    "greedy",
		"node --swarm-key bad.key":              "bad.key",
		"node --swarm-key absent.key":           "absent.key",
		"node --join bad.key":                   "not a token",
		"node --listen nowhere":                 "multiaddr",
		"node --set mem=32":                     "32GiB",
		"node --allow members":                  "swarm key",
		"node --axes os":                        "label",
		"node --config config.yaml":             `line 2: unknown key "alow"; did you mean allow?`,
		"testnet --fleet fleet.csv":             "line 3, column cpu",
		"run":                                   "no command",
		"run -f job.yaml":                       `job.yaml: line 2: unknown key "needs"; did you mean need?`,
		"run --array 9-1 -- true":               "1-9",
		"run --array 1 --each - -- true":        "keep one",
		"run --each absent -- true":             "absent",
		"run --input absent -- true":            "absent",
		"run --timeout soon -- true":            "not a duration",
		"run --policy best -- true":             "min-min",
		"run --detach -- true":                  "--via",
		"status":                                "orthant jobs",
		"status nosuchjob":                      "nosuchjob",
	} {
		if p := m.orthant(strings.Fields(line)...).exits(2, want); p.output() != "" {
			t.Errorf("stdout is not empty: %s", p)
		}
	}
}

func TestVersionAndCompletion(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	for line, want := range map[string]string{
		"--version":                   "0.0.0-e2e",
		"completion bash":             "__start_orthant",
		"__complete run --policy min": "min-min",
	} {
		if p := m.orthant(strings.Fields(line)...).exits(0); !strings.Contains(p.output(), want) {
			t.Errorf("stdout lacks %q: %s", want, p)
		}
	}
}
