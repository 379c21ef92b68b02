//go:build linux

package e2e

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

func TestAnImageThatCannotRunIsRefusedWithTheCause(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.env = []string{"PATH=" + t.TempDir()}
	write(t, m.path("named.tar"), strings.Repeat("\n", 32)+"SIF_MAGIC\x00")
	write(t, m.path("text.sif"), "Bootstrap: localimage")
	m.orthant("run", "--image", "named.tar", "--", "true").exits(125, "apptainer=yes", "install Apptainer on")
	m.orthant("run", "--image", "registry.invalid/name:1", "--", "true").exits(125, "install Apptainer or Podman")
	for image, cause := range map[string]string{"text.sif": "not a SIF", "absent.sif": "no such file", "oci-archive:named.tar": "not an image in a registry"} {
		m.orthant("run", "--image", image, "--", "true").exits(2, cause)
	}
}

func TestAContainerGetsItsFilesAndNothingElse(t *testing.T) {
	eachRuntime(t, func(t *testing.T, runtime string) {
		h := newContainerHost(t)
		h.env = append(h.env, "https_proxy=http://127.0.0.1:9")
		h.serve()
		const oddName = `a,source=b "c":d`
		h.put(oddName+"/data", "shared")
		h.put("private", "private")
		// Podman's own keys for leaving a container are in it.
		h.put("stdin", strings.Repeat("\x10\x11", 200_000))
		odd := "$(cat /mark) `cat /mark` \"a'b,C=d\\"
		h.put("script", fmt.Sprintf(`
			allowed() { sh -c "$1" >/dev/null 2>&1 && echo "allowed: $1"; }
			for path in %[1]s/private %[2]s /sys/fs/cgroup/cgroup.procs /sys/fs/cgroup/*/cgroup.procs; do allowed "ls $path"; done
			for path in /new /bin/new /volume/new; do allowed "echo > $path"; done
			allowed 'echo > a,*/data'; allowed 'kill -0 %[3]d'
			echo > /tmp/new && echo > "$HOME/new" && echo through > %[4]s/file
			cat /mark a,*/data; wc -c
			printf '%%s|' "$KEPT" "$REPLACED" "$ODD" "$LINES" "$https_proxy" "$ORTHANT_CPU" "$1"
			mkdir out closed; echo made > out/file; echo > closed/file; chmod 0 closed
			exit $2`, h.home, h.dir, h.peer.cmd.Process.Pid, h.share))
		// Each runtime ends with this code when it fails itself.
		code := map[string]int{"apptainer": 255, "podman": 125}[runtime]
		p := h.in(runtime, "image.tar", "--input", "script", "--shared", oddName, "--stdin", "stdin", "--output", "out/file", "--into", "got",
			"--env", "REPLACED=job", "--env", "ODD="+odd, "--env", "LINES=1\n2", "--env", "APPTAINER_BIND="+h.home, "--env", "CONTAINERS_CONF=/absent",
			"--env", "LD_PRELOAD=/absent.so", "--", "sh", "script", odd, fmt.Sprint(code)).exits(code)
		if want := "plainshared400000\nimage|job|" + odd + "|1\n2||1|" + odd + "|"; p.output() != want || strings.Contains(p.stderr.String(), "absent") {
			t.Errorf("want %s\n%s", want, p)
		}
		if read(h.path("got/out/file")) != "made\n" || read(filepath.Join(h.share, "file")) != "through\n" {
			t.Errorf("its files did not arrive: %s", p)
		}
		eventually(t, "the work folder is removed", func() bool {
			left, _ := filepath.Glob(filepath.Join(h.dir, "work/run-*/*/work/closed"))
			return len(left) == 0
		})
		h.in(runtime, "image.tar", "--", "absent").exits(127, "not found in the image")
		h.in(runtime, "image.tar", "--chdir", "/usr", "--", "true").exits(126, "--share")
		if p := h.in(runtime, "image.tar", "--chdir", h.share, "--", "cat", "file").exits(0); p.output() != "through" {
			t.Error(p)
		}
		if loads := strings.Count(h.peer.stderr.String(), "loaded an image"); loads != 1 {
			t.Errorf("the image was loaded %d times", loads)
		}
	})
}

func TestAContainerEndsWithItsCommand(t *testing.T) {
	eachRuntime(t, func(t *testing.T, runtime string) {
		h := newContainerHost(t).serve()
		noneLeft := func(after string) {
			t.Helper()
			if left := h.processes(); len(left) > 0 {
				t.Fatalf("after %s there are %q", after, left)
			}
		}
		begin := func(name, trap string) (job string) {
			log := filepath.Join(h.share, name)
			script := fmt.Sprintf(`trap '%s' TERM; sleep 1000 & echo began > %s; while :; do sleep 0.1; done`, trap, log)
			job = h.in(runtime, "image.tar", "--detach", "--grace", "1h", "--", "sh", "-c", script).exits(0).output()
			eventually(t, "the command runs", func() bool { return read(log) != "" })
			if len(h.processes()) == 0 {
				t.Fatal("the test cannot see a container's processes")
			}
			return job
		}

		h.in(runtime, "image.tar", "--", "sh", "-c", "sleep 1000 &").exits(0)
		noneLeft("a command's end")
		// Under Podman it is the container's first process, which SIGTERM does not reach.
		if p := h.in(runtime, "image.tar", "--timeout", "2", "--grace", "1h", "--", "sleep", "1000"); p.wait() == 0 || !strings.Contains(p.stderr.String(), "timed out") {
			t.Error(p)
		}
		noneLeft("a timeout")

		saved := filepath.Join(h.share, "saved")
		h.orthant("cancel", begin("cancelled", "sleep 1; cat /mark >> "+saved+"; sleep 0.3; exit")).exits(0)
		eventually(t, "the container has gone", func() bool { return len(h.processes()) == 0 })
		if got := read(saved); got != "plain" {
			t.Errorf("in its grace it wrote %q", got)
		}

		job := begin("unwatched", "")
		before := family(h.peer.cmd.Process.Pid)[1:]
		for _, pid := range before {
			if strings.HasPrefix(read(fmt.Sprintf("/proc/%d/cmdline", pid)), "subtask-supervisor") && len(family(pid)) > 1 {
				must(t, syscall.Kill(pid, syscall.SIGKILL))
			}
		}
		isCommand := func(pid int) bool { return strings.Contains(read(fmt.Sprintf("/proc/%d/cmdline", pid)), "sleep") }
		eventually(t, "a killed supervisor's container has gone", func() bool { return !slices.ContainsFunc(before, isCommand) })
		h.orthant("cancel", job).exits(0)
		for _, pid := range before {
			if strings.HasPrefix(read(fmt.Sprintf("/proc/%d/comm", pid)), "podman pause") || read(fmt.Sprintf("/proc/%d/comm", pid)) == "catatonit\n" {
				_ = syscall.Kill(pid, syscall.SIGKILL)
			}
		}

		begin("orphaned", "")
		h.peer.signal(syscall.SIGKILL)
		eventually(t, "a killed peer's container has gone", func() bool { return len(h.processes()) == 0 })
		h.serve()
		if left, _ := filepath.Glob(filepath.Join(h.dir, "work/run-*/*/work/mark")); len(left) > 0 || strings.Contains(h.peer.stderr.String(), "cannot remove") {
			t.Errorf("%q are left: %s", left, h.peer)
		}
	})
}

func TestAContainerStandsStillWithoutALease(t *testing.T) {
	eachRuntime(t, func(t *testing.T, runtime string) {
		h, desk := newContainerHost(t), newMachine(t)
		desk.serve("--label", runtime+"=no")
		h.serve("--bootstrap", desk.Addrs[0], "--allow", desk.ID)
		desk.sees(2)
		beats, gate := filepath.Join(h.share, "beats"), filepath.Join(h.share, "gate")
		job := desk.detach("--keepers", "1", "--trust", h.ID, "--need", runtime+"=yes", "--image", h.path("image.tar"), "--",
			"sh", "-c", fmt.Sprintf("until [ -e %s ]; do echo $ORTHANT_ATTEMPT >> %s; sleep 0.1; done", gate, beats))
		eventually(t, "the command runs", func() bool { return len(words(beats)) > 0 })
		desk.peer.signal(syscall.SIGSTOP)
		var before int
		eventually(t, "the command stands still", func() bool {
			before = len(words(beats))
			time.Sleep(2 * time.Second)
			return len(words(beats)) == before
		})
		desk.peer.signal(syscall.SIGCONT)
		eventually(t, "the command goes on", func() bool { return len(words(beats)) > before })
		write(t, gate, "")
		desk.orthant("wait", job).exits(0)
		if s := desk.status(job).Subtasks[0]; s.Attempts != 1 {
			t.Errorf("it started again: %+v", s)
		}
	})
}

func TestAContainerHasTheImageThatItsJobNames(t *testing.T) {
	eachRuntime(t, func(t *testing.T, runtime string) {
		h := newContainerHost(t)
		registry, fetches := newImage(t, "pulled").serve()
		reference := registry + "/tools:1"
		h.put("registries.conf", fmt.Sprintf("[[registry]]\nlocation = %q\ninsecure = true\n", registry))
		h.env = append(h.env, "CONTAINERS_REGISTRIES_CONF="+h.path("registries.conf"))
		h.serve()
		var compressed bytes.Buffer
		zipper := gzip.NewWriter(&compressed)
		_, _ = zipper.Write([]byte(newImage(t, "posing").dockerArchive(reference)))
		must(t, zipper.Close())
		h.put("posing", compressed.String())
		h.put("layout", newImage(t, "layout").ociArchive())

		// The cache would give each the result of the one before, were the image not in its key.
		for _, c := range [][2]string{{"posing", "posing"}, {reference, "pulled"}, {"layout", "layout"}} {
			if p := h.in(runtime, c[0], "--cache", "--", "cat", "/mark").exits(0); p.output() != c[1] {
				t.Errorf("want %s: %s", c[1], p)
			}
		}
		h.in(runtime, reference, "--array", "1-3", "--", "true").exits(0)
		if got := fetches.Load(); got != 2 {
			t.Errorf("two jobs fetched the layer %d times", got)
		}
		h.in(runtime, registry+"/tools:absent", "--", "true").exits(126, "cannot load the image "+registry)
	})
}

func TestAContainerThatItsRuntimeCannotStartRunsElsewhere(t *testing.T) {
	eachRuntime(t, func(t *testing.T, runtime string) {
		broken, sound := newContainerHost(t), newContainerHost(t)
		installed, err := exec.LookPath(runtime)
		must(t, err)
		broken.script(runtime, fmt.Sprintf(`for arg; do shift; set -- "$@" "$(echo "$arg" | sed 's|source=[^,]*/home,|source=/absent,|')"; done; exec %s "$@"`, installed))
		broken.serve()
		broken.in(runtime, "image.tar", "--", "true").exits(126, "cannot start its container: "+runtime, "/absent")
		sound.serve("--bootstrap", broken.Addrs[0], "--allow", broken.ID, "--set", "cpu=4")
		broken.sees(2)
		// The smaller machine fits better, and is tried first.
		if p := broken.in(runtime, "image.tar", "--trust", sound.ID, "--", "cat", "/mark").exits(0); p.output() != "plain" {
			t.Error(p)
		}
	})
}

func TestAContainersLinksReachNoFileOfTheMachine(t *testing.T) {
	eachRuntime(t, func(t *testing.T, runtime string) {
		h := newContainerHost(t).serve()
		h.put("private", "private:x:1:")
		// The link leads to that file on the machine, and to an empty one in the image.
		h.put("reads", newImage(t, "reads", entry{name: "etc/group", link: "/usr/.." + h.path("private")}, entry{name: "usr", link: "inner/usr"},
			entry{name: "inner/usr/"}, entry{name: "inner" + h.path("private")}).dockerArchive("localhost/reads:1"))
		p := h.in(runtime, "reads", "--", "cat", "/etc/group")
		if p.wait(); strings.Contains(p.stdout.String()+p.stderr.String(), "private:x") {
			t.Errorf("it read the file: %s", p)
		}
		h.put("writes", newImage(t, "writes", entry{name: "etc/resolv.conf", link: h.path("private")}).dockerArchive("localhost/writes:1"))
		h.in(runtime, "writes", "--", "true").wait()
		if got := read(h.path("private")); got != "private:x:1:" {
			t.Errorf("the file became %q", got)
		}
	})
}

func TestAContainerFromASIF(t *testing.T) {
	needsRuntimes(t)
	t.Parallel()
	h := newContainerHost(t)
	h.tool("env", "APPTAINER_CONFIGDIR="+h.home, "apptainer", "build", "--disable-cache", "made", "docker-archive:image.tar").exits(0)
	h.put("job.yaml", "image: made\ncommand: cat /mark\n")
	// The test's own user may be the only one that can use FUSE.
	for _, m := range []*machine{h.machine, newMachine(t)} {
		if p := m.orthant("run", "-f", h.path("job.yaml")).exits(0); !strings.Contains(p.output(), "plain") {
			t.Error(p)
		}
	}
}

func TestAContainerFromPodmansOwnStoreNeedsAMachineThatHidesNothing(t *testing.T) {
	needsRuntimes(t)
	t.Parallel()
	h := newContainerHost(t)
	h.put("containers.conf", "[engine]\nlock_type = \"file\"\nevents_logger = \"none\"\n")
	h.put(".config/containers/storage.conf", "[storage]\ndriver = \"vfs\"\n[storage.options.vfs]\nignore_chown_errors = \"true\"\n")
	must(t, os.Chmod(h.path(".config"), 0o777))
	h.env = append(h.env, "USER=single", "XDG_RUNTIME_DIR="+h.share, "CONTAINERS_CONF="+h.path("containers.conf"))
	h.tool("podman", "load", "--input", "image.tar").exits(0)
	t.Cleanup(func() {
		// Podman leaves a process that holds its user namespace.
		for _, pid := range numbers(words(filepath.Join(h.share, "libpod/tmp/pause.pid"))) {
			_ = syscall.Kill(pid, syscall.SIGKILL)
		}
	})
	if p := h.orthant("run", "--image", "localhost/plain:1", "--", "cat", "/mark").exits(0); p.output() != "plain" {
		t.Error(p)
	}
	h.serve().orthant("run", "--image", "localhost/plain:1", "--", "true").exits(126, "keeps its own images")
}

// BenchmarkContainer gives the time for each command of a batch that runs one at a time.
func BenchmarkContainer(b *testing.B) {
	needsRuntimes(b)
	for _, runtime := range []string{"apptainer", "podman"} {
		b.Run(runtime, func(b *testing.B) {
			h := newContainerHost(b).serve()
			h.in(runtime, "image.tar", "--", "true").exits(0)
			before := h.peer.cpu()
			b.ResetTimer()
			h.in(runtime, "image.tar", "--max-running", "1", "--array", fmt.Sprintf("1-%d", b.N), "--", "true").exits(0)
			b.ReportMetric(float64((h.peer.cpu()-before).Milliseconds())/float64(b.N), "cpu-ms/op")
		})
	}
}
