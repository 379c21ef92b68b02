//go:build linux

package e2e

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
)

var recipeFilePattern = regexp.MustCompile("(?ms)^<!-- file: (\\S+) -->\n```\\w+\n(.*?)^```")

// A recipe is a section of docs/recipes.md, in a folder with its files, on a fleet of three.
type recipe struct {
	t *testing.T
	// desk is too small for the commands that need two cores.
	desk            *machine
	folder, command string
	env             []string
}

// newRecipe skips without the tool, except in CI. ORTHANT_DASK may name a prefix that has Dask.
func newRecipe(t *testing.T, title, tool string) *recipe {
	long(t)
	t.Parallel()
	r := &recipe{t: t, folder: t.TempDir()}
	path := os.Getenv("PATH")
	if prefix := os.Getenv("ORTHANT_DASK"); prefix != "" && tool == "dask" {
		path = filepath.Join(prefix, "bin") + ":" + path
	} else if _, err := exec.LookPath(tool); err != nil && os.Getenv("CI") == "" {
		t.Skip(err)
	}
	// With CI set, Snakemake looks for finished jobs each second, not every ten.
	r.env = []string{"PATH=" + filepath.Dir(program(t)) + ":" + path, "CI=true"}
	_, section, _ := strings.Cut(read(filepath.Join(repository, "docs/recipes.md")), "\n## "+title+"\n")
	section, _, _ = strings.Cut(section, "\n## ")
	file, command := recipeFilePattern.FindStringSubmatch(section), blockPattern.FindStringSubmatch(section)
	if file == nil || command == nil {
		t.Fatalf("the section %s lacks a file or a command", title)
	}
	write(t, filepath.Join(r.folder, file[1]), file[2])
	r.command, r.desk = "exec "+command[2], newFleet(t, "name=desk,cpu=1", "name=a", "name=b").peers[0]
	return r
}

func (r *recipe) start() *process {
	cmd := r.desk.command("sh", "-c", r.command)
	cmd.Dir, cmd.Env = r.folder, append(cmd.Env, r.env...)
	return launch(r.t, cmd)
}

func (r *recipe) path(name string) string { return filepath.Join(r.folder, name) }

func (r *recipe) addSample(name, text string) {
	var packed bytes.Buffer
	zipper := gzip.NewWriter(&packed)
	fmt.Fprint(zipper, text)
	must(r.t, zipper.Close())
	must(r.t, os.MkdirAll(r.path("reads"), 0o700))
	write(r.t, r.path("reads/"+name+".gz"), packed.String())
}

// jobs returns the status of each job so far, with what its commands were granted.
func (r *recipe) jobs() (all []grantedJob) {
	for _, job := range decode[struct{ Jobs []jobStatus }](r.desk.orthant("jobs", "--json").exits(0)).Jobs {
		all = append(all, decode[grantedJob](r.desk.orthant("status", job.Job, "--json").exits(0)))
	}
	return all
}

type grantedJob struct {
	jobStatus
	Usage []struct {
		CPU float64 `json:"cpu_granted"`
		Mem float64 `json:"mem_granted"`
	}
}

// sortsAndMerges checks a recipe that sorts each sample with 2 cores and 1500MB, and merges with 1 core.
func (r *recipe) sortsAndMerges(failureCode int) {
	t := r.t
	r.addSample("one", "e\na\n")
	r.addSample("two", "d\nb\n")
	r.addSample("three", "c\n")
	p := r.start().exits(0)
	if got := read(r.path("all.txt")); got != "a\nb\nc\nd\ne\n" || strings.Contains(p.stderr.String(), "hint:") {
		t.Fatalf("all.txt is %q: %s", got, p)
	}
	jobs := r.jobs()
	if len(jobs) != 4 {
		t.Fatalf("the jobs are %+v", jobs)
	}
	for _, sort := range jobs[:3] {
		if granted := sort.Usage[0]; granted.CPU != 2 || granted.Mem != 1500e6 || sort.Subtasks[0].PeerName == "desk" {
			t.Errorf("a sort ran as %+v", sort)
		}
	}
	if merge := jobs[3]; merge.Usage[0].CPU != 1 {
		t.Errorf("the merge ran as %+v", merge)
	}

	write(t, r.path("reads/damaged.gz"), "plain text")
	must(t, os.Remove(r.path("all.txt")))
	r.start().exits(failureCode, "not in gzip format")
	for _, name := range []string{"all.txt", "sorted/damaged.txt"} {
		if _, err := os.Stat(r.path(name)); err == nil {
			t.Errorf("%s is there after the failure", name)
		}
	}
}

func TestTheSnakemakeRecipe(t *testing.T) { newRecipe(t, "Snakemake", "snakemake").sortsAndMerges(1) }

func TestTheMakeRecipe(t *testing.T) { newRecipe(t, "make", "make").sortsAndMerges(2) }

func TestStoppingMakeStopsItsCommandsAndTheySeeItsVariables(t *testing.T) {
	r, pid := newRecipe(t, "make", "make"), scratch(t)
	write(t, r.path("Makefile"), read(r.path("Makefile"))+"export NOTE = "+pid+"\nslow:\n\techo $$$$ > $$NOTE; exec sleep 600\n")
	r.command = "exec make slow"
	p := r.start()
	eventually(t, "the command runs", func() bool { return len(words(pid)) == 1 })
	p.signal(syscall.SIGTERM)
	if p.wait(); alive(numbers(words(pid))[0]) || r.jobs()[0].State != "cancelled" {
		t.Errorf("the command outlived make: %s", p)
	}
}

func TestARecursiveMakeGetsItsParentsFlagsAndVariables(t *testing.T) {
	r := newRecipe(t, "make", "make")
	write(t, r.path("Makefile"), read(r.path("Makefile"))+"inner:\n\t$(MAKE) -f inner.mk\n")
	write(t, r.path("inner.mk"), "WORD = default\nall:\n\techo $(WORD) > made\n")
	for _, step := range [][2]string{{"-n", ""}, {"-j 2 WORD=given", "given\n"}} {
		r.command = "exec make inner " + step[0]
		if p := r.start().exits(0); read(r.path("made")) != step[1] {
			t.Errorf("it made %q: %s", read(r.path("made")), p)
		}
	}
}

func TestTheDaskRecipe(t *testing.T) {
	r := newRecipe(t, "Dask", "dask")
	if p := r.start().exits(0); p.output() != "332833500" {
		t.Fatal(p)
	}
	job := r.jobs()[0]
	if onDesk := func(s subtask) bool { return s.PeerName == "desk" }; job.State != "cancelled" || slices.ContainsFunc(job.Subtasks, onDesk) {
		t.Errorf("the workers ended as %+v", job)
	}
	script := read(r.path("squares.py"))
	for old, slip := range map[string][2]string{"--nthreads=2": {"--nthreads=two", "no worker could start"}, "n * n": {"n // 0", "ZeroDivisionError"}} {
		write(t, r.path("squares.py"), strings.Replace(script, old, slip[0], 1))
		r.start().exits(1, slip[1])
	}
}
