package trees

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/orthant/orthant/node/internal/executor"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A bench is a runner with one tree.
type bench struct {
	testing.TB
	dir     string
	runner  *executor.Runner
	tree    *Tree
	mounted bool
	builds  int
}

var roots = []string{"data/ref", "env", "latest", "note"}

func build(dir string) error {
	return errors.Join(
		os.MkdirAll(dir+"/data/ref/deep", 0o755), os.MkdirAll(dir+"/env/bin", 0o755),
		os.WriteFile(dir+"/data/ref/deep/a", []byte("a"), 0o644), os.WriteFile(dir+"/note", []byte("n"), 0o644),
		os.WriteFile(dir+"/env/bin/hello", []byte("#!/bin/sh\nprintf hello\n"), 0o755),
		os.WriteFile(dir+"/env/bin/orphan", []byte("#!/no/such/interpreter\n"), 0o755),
		os.Symlink("../../own", dir+"/env/bin/outward"), os.Symlink("data/ref/deep", dir+"/latest"))
}

const readAll, allRead = `cat data/ref/deep/a latest/a note; find data env -type f | wc -l`, "aan3\n"

func newBench(t testing.TB, mounted bool) *bench {
	b := &bench{TB: t, dir: t.TempDir(), mounted: mounted}
	var err error
	b.runner, err = executor.New(executor.Config{Dir: b.dir})
	must(t, err)
	t.Cleanup(func() { must(t, b.runner.Close()) })
	store := New(b.runner)
	if !mounted {
		store.canMount = func() (bool, error) { return false, nil }
	} else if works, err := store.canMount(); !works {
		must(t, err)
		args := []string{"--mount", "mount", "--bind", b.dir, b.dir}
		if os.Geteuid() != 0 {
			args = slices.Insert(args, 0, "--map-root-user")
		}
		if exec.Command("unshare", args...).Run() == nil {
			t.Fatal("unshare can mount, and the runner cannot")
		}
		t.Skip("this system allows no mount namespace")
	}
	b.tree = store.Tree(roots, func(dir string, readOnly bool) error {
		if b.builds++; readOnly != mounted {
			t.Errorf("the build was told readOnly = %v", readOnly)
		}
		return build(dir)
	})
	return b
}

func inBothModes(t *testing.T, test func(*bench)) {
	t.Run("mounted", func(t *testing.T) { test(newBench(t, true)) })
	t.Run("copied", func(t *testing.T) { test(newBench(t, false)) })
}

type outcome struct {
	executor.Exit
	stdout string
	// left is what the work folder holds once the loan is back.
	left []string
}

// run lends the tree to a command, in a folder that a script has filled.
func (b *bench) run(before string, command executor.Command) (o outcome) {
	w, err := b.runner.Prepare()
	must(b, err)
	defer func() { must(b, w.Remove()) }()
	if before != "" {
		if exit := b.runner.Run(b.Context(), w, shell(before)); exit.Code != 0 {
			b.Fatal(exit)
		}
	}
	loan, err := b.tree.Lend(w.Dir())
	must(b, err)
	command.Mounts = loan.Mounts
	o.Exit = b.runner.Run(b.Context(), w, command)
	loan.Return()
	loan.Return()
	stdout, err := os.ReadFile(w.StdoutPath())
	must(b, err)
	o.stdout, o.left = string(stdout), below(b, w.Dir())
	return o
}

func below(t testing.TB, dir string) (names []string) {
	must(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, _ fs.DirEntry, err error) error {
		names = append(names, name)
		return err
	}))
	return names[1:]
}

func shell(script string) executor.Command {
	return executor.Command{Args: []string{"sh", "-c", script}}
}

func (b *bench) want(o outcome, stdout string, left ...string) {
	b.Helper()
	if o.Code != 0 || o.stdout != stdout || !slices.Equal(o.left, left) {
		b.Errorf("got %+v, want %q and %q", o, stdout, left)
	}
}

func TestATreeIsBuiltOnceAndLeavesNoTrace(t *testing.T) {
	inBothModes(t, func(b *bench) {
		b.want(b.run("", shell(readAll)), allRead)
		b.want(b.run("", shell("cp -r latest/ data/mine && "+readAll)), "aan4\n", "data", "data/mine", "data/mine/a")
		b.want(b.run("mkdir data; chmod 500 data", shell(readAll)), allRead, "data")
		if b.builds != 1 {
			b.Errorf("%d builds", b.builds)
		}
		// A command may still be running when its job is dropped.
		w, err := b.runner.Prepare()
		must(b, err)
		loan, err := b.tree.Lend(w.Dir())
		must(b, err)
		b.tree.Remove()
		b.want(b.run("", shell(readAll)), allRead)
		loan.Return()
		if left := below(b, b.dir); slices.ContainsFunc(left, func(name string) bool { return strings.HasSuffix(name, "note") }) {
			b.Errorf("the removed tree leaves %q", left)
		}
	})
}

func TestNoChangeReachesTheNextCommand(t *testing.T) {
	inBothModes(t, func(b *bench) {
		for _, change := range []string{
			"chmod u+w note && printf X > note",
			"cp -p latest/a was; chmod u+w latest/a && printf X > latest/a && touch -r was latest/a && chmod u-w latest/a",
			"chmod u+w env && touch env/new",
			"chmod u+w latest/ && rm -f latest/a",
			"chmod 0 env/bin",
			"chmod u+w env && mv env elsewhere",
		} {
			o := b.run("", shell(change))
			if refused := o.Code != 0; refused != b.mounted || slices.Contains(o.left, "env") || slices.Contains(o.left, "note") {
				b.Errorf("%s: %+v", change, o)
			}
			b.want(b.run("", shell(readAll)), allRead)
		}
	})
}

func TestNoLinkInTheWorkFolderIsFollowed(t *testing.T) {
	inBothModes(t, func(b *bench) {
		outside := b.TempDir()
		must(b, os.WriteFile(outside+"/ref", nil, 0o600))
		b.want(b.run("ln -s "+outside+" data; ln -s "+outside+" env; mkdir -p note/x", shell(readAll)), allRead)
		if o := b.run("", shell("mv data moved && ln -s "+outside+" data")); o.Code != 0 {
			b.Error(o)
		}
		b.want(b.run("", shell(readAll)), allRead)
		if left := below(b, outside); !slices.Equal(left, []string{"ref"}) {
			b.Errorf("a folder outside now holds %q", left)
		}
	})
}

func TestTheProgramMayBeShared(t *testing.T) {
	inBothModes(t, func(b *bench) {
		onPath := func(name, path string) executor.Command {
			return executor.Command{Args: []string{name}, Env: []string{"PATH=" + path}}
		}
		b.want(b.run("", onPath("./env/bin/hello", "/")), "hello")
		b.want(b.run("", onPath("hello", "env/bin")), "hello")
		b.want(b.run("ln -s env/bin bin", onPath("hello", "none:bin")), "hello", "bin")
		b.want(b.run("ln -s env/bin/hello own", onPath("outward", "env/bin")), "hello", "own")
		for name, detail := range map[string]string{"orphan": "interpreter is missing", "outward": "not found on PATH", "env/absent": "not found; to send it"} {
			if o := b.run("", onPath(name, "env/bin")); o.Cause != executor.NotStarted || !strings.Contains(o.Detail, detail) {
				b.Errorf("%s: %+v", name, o)
			}
		}
	})
}

func TestCommandsAtOnceShareATreeOrHaveACopyEach(t *testing.T) {
	inBothModes(t, func(b *bench) {
		const atOnce = 3
		var all sync.WaitGroup
		for range atOnce {
			all.Go(func() {
				for range 3 {
					b.want(b.run("", executor.Command{Args: []string{"cat", "latest/a"}}), "a")
				}
			})
		}
		if all.Wait(); b.builds > atOnce || b.mounted && b.builds > 1 {
			b.Errorf("%d builds", b.builds)
		}
	})
}

func TestAFailedBuildIsTriedAgain(t *testing.T) {
	inBothModes(t, func(b *bench) {
		working := b.tree.build
		b.tree.build = func(dir string, _ bool) error { return errors.Join(build(dir), syscall.ENOSPC) }
		if _, err := b.tree.Lend(b.TempDir()); !errors.Is(err, syscall.ENOSPC) {
			b.Errorf("got %v", err)
		}
		b.tree.build = working
		b.want(b.run("", shell(readAll)), allRead)
	})
}

func TestMountsGiveNoPowerAndDoNotPileUp(t *testing.T) {
	b := newBench(t, true)
	const identity = `id -u; id -g; grep -E '^Cap(Inh|Prm|Eff|Amb)' /proc/self/status; `
	count := fmt.Sprintf("grep -c %s /proc/self/mountinfo; true", b.dir)
	plain := strings.TrimSuffix(b.run(identity, shell("")).stdout, "\n")
	for range 3 {
		b.want(b.run("", shell(identity+count)), plain+"\n3\n")
	}
	// Neither the peer nor a command without mounts is in the namespace.
	ours, err := os.Readlink("/proc/self/ns/mnt")
	must(t, err)
	b.want(b.run("readlink /proc/self/ns/mnt", shell("")), ours+"\n")
}

// Root passes every check of permissions, and needs no user namespace.
func TestAllAgainAsAnOrdinaryUser(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("the other tests ran as one")
	}
	const user = 4242
	again := exec.CommandContext(t.Context(), "/proc/self/exe", "-test.v")
	again.Dir, again.Env = "/", []string{"PATH=" + os.Getenv("PATH")}
	again.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: user, Gid: user}}
	output, err := again.CombinedOutput()
	if again.ProcessState == nil {
		t.Skipf("cannot become another user: %v", err)
	}
	if t.Logf("%s", output); err != nil {
		t.Error(err)
	}
}

// BenchmarkLend gives what a loan adds to running `true`, for a small tree and a large one.
func BenchmarkLend(b *testing.B) {
	for _, mode := range []string{"mounted", "copied"} {
		for _, files := range []int{10, 20_000} {
			b.Run(fmt.Sprintf("%s/%d", mode, files), func(b *testing.B) {
				store := newBench(b, mode == "mounted").tree.store
				tree := store.Tree([]string{"env"}, func(dir string, _ bool) (err error) {
					for i := 0; i < files && err == nil; i++ {
						folder := filepath.Join(dir, "env", fmt.Sprint(i/20))
						err = errors.Join(os.MkdirAll(folder, 0o755), os.WriteFile(filepath.Join(folder, fmt.Sprint(i)), nil, 0o644))
					}
					return err
				})
				runTrue := func(tree *Tree) time.Duration {
					began := time.Now()
					w, err := store.runner.Prepare()
					must(b, err)
					loan, err := tree.Lend(w.Dir())
					must(b, err)
					if exit := store.runner.Run(b.Context(), w, executor.Command{Args: []string{"true"}, Mounts: loan.Mounts}); exit.Code != 0 {
						b.Fatal(exit)
					}
					loan.Return()
					must(b, w.Remove())
					return time.Since(began)
				}
				none := store.Tree(nil, nil)
				runTrue(tree)
				runTrue(none)
				var with, without time.Duration
				for b.Loop() {
					with, without = with+runTrue(tree), without+runTrue(none)
				}
				b.ReportMetric(float64((with-without).Microseconds())/float64(b.N), "added-µs")
				b.ReportMetric(float64(with)/float64(without), "x-plain")
			})
		}
	}
}
