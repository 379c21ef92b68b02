package sandbox

import (
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
)

func makeFiles(t *testing.T, top string, files map[string]string) {
	t.Helper()
	for name, text := range files {
		path := filepath.Join(top, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o755)); err != nil {
			t.Fatal(err)
		}
	}
}

// Leaving areas out must not change what is seen anywhere.
func TestArrangeKeepsWhatTheDeepestAreaSays(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	anyPath := func() (path string) {
		for range 1 + random.IntN(4) {
			path += "/" + []string{"a", "a-b", "ab"}[random.IntN(3)]
		}
		return path
	}
	for range 300 {
		var areas []area
		for range 12 {
			areas = append(areas, area{path: anyPath(), access: []access{readOnly, hiddenFolder, private}[random.IntN(3)]})
		}
		l := arrange(slices.Clone(areas))
		for range 20 {
			path, want := anyPath(), area{}
			for _, a := range areas {
				if strings.HasPrefix(path+"/", a.path+"/") && (len(a.path) > len(want.path) || a.path == want.path && a.access > want.access) {
					want = a
				}
			}
			if got := l.at(path); got.access.showsMachine() != want.access.showsMachine() {
				t.Fatalf("%s is decided by %+v, want %+v, among %+v", path, got, want, areas)
			}
		}
	}
}

func TestOnlyWhatProgramsNeedIsSeenOfTheHomeFolder(t *testing.T) {
	home := resolve(t.TempDir())
	seen := map[string]bool{
		"bin/bwrap": true, ".local/bin/tool": true, ".local/lib/python/module": true, "venv/pyvenv.cfg": true, "venv/bin/python": true, "venv/share/data": true,
		".ssh/key": false, ".local/share/keyrings/login": false, ".cargo/bin/cargo": true, ".cargo/credentials.toml": false,
		"bin/swarm.key": false, "state/bin/tool": false, "notes": false, "project/data": true,
	}
	for name := range seen {
		makeFiles(t, home, map[string]string{name: ""})
	}
	// An earlier command has left links where a shared path and a folder on PATH are expected.
	if err := errors.Join(os.Symlink("../.ssh", home+"/project/inner"), os.Symlink("../.ssh", home+"/project/tools"), os.Symlink("project", home+"/alias")); err != nil {
		t.Fatal(err)
	}
	t.Setenv("PATH", strings.ReplaceAll("~:~/bin:~/.local/bin:~/venv/bin:~/.cargo/bin:~/state/bin:~/project/tools", "~", home))
	shared := Outermost([]string{home + "/alias", home + "/project/inner"})
	s, err := New(Config{Home: home, Hidden: []string{home + "/state", home + "/bin/swarm.key"}, Shared: shared})
	if err != nil {
		t.Fatal(err)
	}
	for name, want := range seen {
		if by, hidden := s.Hides(filepath.Join(home, name)); hidden == want {
			t.Errorf("%s: hidden is %v, by %s", name, hidden, by)
		}
	}
}

func TestPathsThatCannotBeShared(t *testing.T) {
	top := t.TempDir()
	makeFiles(t, top, map[string]string{"peer/state/work/file": "", "data/file": "", "software/file": ""})
	t.Setenv("PATH", top+"/software/absent/bin")
	if err := os.Symlink("peer", top+"/link"); err != nil {
		t.Fatal(err)
	}
	hidden := []string{top + "/peer/state"}
	program, _ := os.Executable()
	for _, path := range []string{
		top + "/peer", top + "/peer/state", top + "/peer/state/work", top + "/link", top + "/missing", "/", "/run", "/proc/sys", top + "/software", filepath.Dir(program),
	} {
		if CheckShared([]string{path}, hidden) == nil {
			t.Errorf("%s can be shared", path)
		}
	}
	if err := CheckShared([]string{top + "/data"}, hidden); err != nil {
		t.Error(err)
	}
}

func TestOnlyTheGrantedCardsAreGiven(t *testing.T) {
	driver := t.TempDir()
	card := func(uuid, minor string) string {
		return "Model: \t\t NVIDIA A100\nIRQ:   \t\t 9\nGPU UUID: \t " + uuid + "\nBus Type: \t PCIe\nDevice Minor: \t " + minor + "\n"
	}
	makeFiles(t, driver, map[string]string{
		"0000:07:00.0/information": card("GPU-aa", "2"), "0000:0f:00.0/information": card("GPU-bb", "0"), "0000:87:00.0/information": card("GPU-??", "1"),
	})
	known := map[string]Card{"GPU-bb": {"GPU-bb", "1"}, "GPU-cc": {"GPU-cc", "2"}, "MIG-x": {"GPU-aa", "0"}, "0": {Index: "0"}, "7": {Index: "7"}}
	for gpu, want := range map[string]string{
		"GPU-bb": "GPU-bb /dev/nvidia0", "GPU-cc": "GPU-cc /dev/nvidia1", "0": "GPU-aa /dev/nvidia2", "MIG-x": "MIG-x /dev/nvidia-caps /dev/nvidia2", "7": "",
	} {
		files, names, err := gpuFiles([]string{gpu}, func(gpu string) Card { return known[gpu] }, readCards(driver))
		own := slices.DeleteFunc(slices.Clone(files), func(file string) bool { return slices.Contains(controlFiles, file) })
		if got := strings.Join(append(names, own...), " "); got != want || (err != nil) != (want == "") || err == nil && !slices.Contains(files, "/dev/nvidiactl") {
			t.Errorf("%s: got %q, %q, %v", gpu, names, files, err)
		}
	}
}

func TestAutomountsAreFound(t *testing.T) {
	got := automounts(`22 1 8:1 / / rw shared:1 - ext4 /dev/sda1 rw
30 22 0:31 / /net\040disks rw shared:9 - autofs /etc/auto.net rw,indirect
31 23 0:32 / /proc/sys/fs/binfmt_misc rw - autofs systemd-1 rw,direct
`)
	if !slices.Equal(got, []string{"/net disks"}) {
		t.Errorf("got %q", got)
	}
}

func TestTheRemedyFitsTheCause(t *testing.T) {
	const refused = "bwrap: setting up uid map: Permission denied"
	for _, c := range []struct{ failure, setting, want string }{
		{errNotInstalled.Error(), "user.max_user_namespaces=0", "apt install bubblewrap"},
		{"bwrap: Unknown option --disable-userns", "", "0.8 or later"},
		{refused, "user.max_user_namespaces=0", "sysctl user.max_user_namespaces="},
		{refused, "kernel.unprivileged_userns_clone=0", "sysctl kernel.unprivileged_userns_clone=1"},
		{refused, "kernel.apparmor_restrict_unprivileged_userns=1", "/etc/apparmor.d/bwrap"},
		{refused, "", "RestrictNamespaces="},
	} {
		got := remedy(errors.New(c.failure), func(name string) string { return strings.TrimPrefix(c.setting, name+"=") })
		if !strings.Contains(got, c.want) {
			t.Errorf("%s with %s: got %q", c.failure, c.setting, got)
		}
	}
}

func FuzzReadFailure(f *testing.F) {
	f.Add("./tool")
	f.Add("x: No such file or directory\nbwrap: Can't mount")
	f.Fuzz(func(t *testing.T, name string) {
		if _, err := ReadFailure(name); err == nil {
			t.Error("a failure has no cause")
		}
		// No name of a program can shift the blame.
		if ofProgram, err := ReadFailure("bwrap: execvp " + name + ": Permission denied\n"); !ofProgram || !errors.Is(err, syscall.EACCES) {
			t.Errorf("got %v, %v", ofProgram, err)
		}
	})
}
