//go:build unix

package files

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

// folder describes files by path: "x:text" is executable, "->target" a link, "/" an empty folder.
type folder map[string]string

// tester is a *testing.T or a *rapid.T.
type tester interface {
	Helper()
	Fatal(...any)
	Errorf(string, ...any)
}

func must(t tester, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got error %v, want one with %q", err, want)
	}
}

func (f folder) make(t testing.TB) string {
	t.Helper()
	dir := t.TempDir()
	for name, content := range f {
		name = filepath.Join(dir, name)
		must(t, os.MkdirAll(filepath.Dir(name), 0o755))
		if target, ok := strings.CutPrefix(content, "->"); ok {
			must(t, os.Symlink(target, name))
		} else if content == "/" {
			must(t, os.Mkdir(name, 0o755))
		} else {
			text, executable := strings.CutPrefix(content, "x:")
			must(t, os.WriteFile(name, []byte(text), permissions(executable)))
		}
	}
	return dir
}

func wantFolder(t *testing.T, dir string, want folder) {
	t.Helper()
	got := folder{}
	must(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		must(t, err)
		delete(got, filepath.Dir(name))
		info, _ := entry.Info()
		content, _ := os.ReadFile(filepath.Join(dir, name))
		switch {
		case name == ".":
		case name == journalName:
		case entry.Type() == fs.ModeSymlink:
			target, _ := os.Readlink(filepath.Join(dir, name))
			got[name] = "->" + target
		case entry.IsDir():
			got[name] = "/"
		case isExecutable(info.Mode()):
			got[name] = "x:" + string(content)
		default:
			got[name] = string(content)
		}
		return nil
	}))
	if !maps.Equal(got, want) {
		t.Errorf("the folder holds %q, want %q", got, want)
	}
}

func TestInputsTravel(t *testing.T) {
	t.Chdir(folder{"bin/run": "x:prog", "data/a": "same", "data/b": "same", "data/link": "->a", "data/empty": "/", "other": "no"}.make(t))
	elsewhere := filepath.Join(folder{"deep/model": "weights"}.make(t), "deep", "model")
	inputs, err := Scan([]string{"./bin/run", "data/a", "data/", elsewhere}, ScanOptions{})
	must(t, err)
	entries, sources := inputs.Entries, inputs.Sources
	cache := OpenCache(t.TempDir(), 100)
	for _, wantMissing := range []int{3, 0} {
		missing, release, err := cache.Hold(entries)
		must(t, err)
		if len(missing) != wantMissing {
			t.Errorf("missing %v, want %d", missing, wantMissing)
		}
		for _, e := range missing {
			f, err := os.Open(sources[e.Digest])
			must(t, err)
			must(t, errors.Join(cache.Put(e.Digest, e.Size, f), f.Close()))
		}
		work := t.TempDir()
		must(t, cache.Place(entries, work))
		wantFolder(t, work, folder{"bin/run": "x:prog", "data/a": "same", "data/b": "same", "data/link": "->a", "data/empty": "/", "model": "weights"})
		must(t, os.WriteFile(filepath.Join(work, "model"), []byte("spoiled"), 0o644))
		release()
	}
}

func TestWhereInputsGo(t *testing.T) {
	dir := folder{"project/data/x": "1", "beside": "2"}.make(t)
	t.Chdir(dir)
	for given, want := range map[string]string{
		"project/data/x":            "project/data/x",
		"project/./data/x":          "data/x",
		"project/./.":               "data/x",
		"project/./../beside":       "beside",
		dir + "/project/data/x":     "x",
		dir + "/./project/./data/x": "data/x",
	} {
		inputs, err := Scan([]string{given}, ScanOptions{})
		must(t, err)
		if got := inputs.Entries[len(inputs.Entries)-1].Path; got != want {
			t.Errorf("%s goes to %s, want %s", given, got, want)
		}
	}
}

func TestScanRefuses(t *testing.T) {
	dir := folder{"a/x": "1", "b/x": "2", "broken": "->nowhere"}.make(t)
	must(t, syscall.Mkfifo(filepath.Join(dir, "pipe"), 0o600))
	for want, names := range map[string][]string{
		`absent": no such file`: {"absent"}, `broken": no such file`: {"broken"},
		`both be "x"`: {"a/x", "b/x"}, "neither a file nor a folder": {"pipe"},
	} {
		for i := range names {
			names[i] = filepath.Join(dir, names[i])
		}
		_, err := Scan(names, ScanOptions{})
		wantError(t, err, want)
	}
}

func TestAScanStopsAtTheLimitOnInputs(t *testing.T) {
	s, empty := newScanner(ScanOptions{}), t.TempDir()
	s.Entries = make([]Entry, MaxEntries-1)
	must(t, s.add(spot{source: empty, name: "last"}))
	wantError(t, s.add(spot{source: empty, name: "more"}), "limit of 100000")
}

func TestCheckEntries(t *testing.T) {
	many := make([]Entry, MaxEntries+1)
	for i := range many {
		many[i].Path = fmt.Sprint(i)
	}
	must(t, CheckEntries(many[:MaxEntries]))
	must(t, CheckEntries([]Entry{{Path: strings.Repeat("a", MaxPath)}, {Path: "d/f"}, {Path: "d", Dir: true}}))
	wantError(t, CheckEntries(many), "limit of 100000")
	wantError(t, CheckEntries([]Entry{{Path: strings.Repeat("a", MaxPath+1)}}), "limit of 1024")
	for _, name := range []string{"", ".", "..", "a/../../b", "/etc/x", "a//b", "a/", "a\x00", "\xff/.."} {
		wantError(t, CheckEntries([]Entry{{Path: name}}), "plain relative path")
	}
	wantError(t, CheckEntries([]Entry{{Path: "a"}, {Path: "a"}}), "twice")
	wantError(t, CheckEntries([]Entry{{Path: "a/b"}, {Path: "a"}}), "twice")
	wantError(t, CheckEntries([]Entry{{Path: "a"}, {Path: "a/b/c"}}), "which is a file")
	wantError(t, CheckEntries([]Entry{{Path: "a", Link: "."}, {Path: "a/b"}}), "or a link")
	for _, target := range []string{"/etc", "../..", "../d/../..", "x/.."} {
		wantError(t, CheckEntries([]Entry{{Path: "d/l", Link: target}}), "may lead out")
	}
	wantError(t, CheckEntries([]Entry{{Path: "a", SameAs: "../b"}}), "no earlier file")
	wantError(t, CheckEntries([]Entry{{Path: "l", Link: "."}, {Path: "a", SameAs: "l"}}), "no earlier file")
	wantError(t, CheckEntries([]Entry{{Path: "l", Link: ".", Dir: true}}), "two kinds")
	wantError(t, CheckEntries([]Entry{{Path: "a", Size: -1}}), "size")
	wantError(t, CheckEntries([]Entry{{Path: "a", Size: 1}, {Path: "b", Size: 2}}), "size")
}

func entryOf(content string) Entry {
	return Entry{Path: content, Digest: sha256.Sum256([]byte(content)), Size: int64(len(content))}
}

// store holds content in the cache, putting it there if need be.
func store(t *testing.T, c *Cache, content string) (release func()) {
	t.Helper()
	missing, release, err := c.Hold([]Entry{entryOf(content)})
	must(t, err)
	for _, e := range missing {
		must(t, c.Put(e.Digest, e.Size, strings.NewReader(content)))
	}
	return release
}

func wantStored(t *testing.T, c *Cache, contents ...string) {
	t.Helper()
	want := folder{}
	for _, content := range contents {
		want[blobName(entryOf(content).Digest)] = content
	}
	wantFolder(t, c.blobs(), want)
}

func TestPutVerifies(t *testing.T) {
	c, e := OpenCache(t.TempDir(), 100), entryOf("right")
	_, release, err := c.Hold([]Entry{e})
	must(t, err)
	defer release()
	for content, want := range map[string]error{"wrong": ErrMismatch, "rig": io.ErrUnexpectedEOF} {
		if err := c.Put(e.Digest, e.Size, strings.NewReader(content)); !errors.Is(err, want) {
			t.Errorf("%s: got %v, want %v", content, err, want)
		}
	}
	wantStored(t, c)
	r := strings.NewReader("right, and the next message")
	must(t, c.Put(e.Digest, e.Size, r))
	if rest, _ := io.ReadAll(r); string(rest) != ", and the next message" {
		t.Errorf("Put left %q unread", rest)
	}
	must(t, os.Truncate(c.blob(e.Digest), 0))
	store(t, c, "right")()
	wantStored(t, c, "right")
}

func TestEvictionSparesWhatAnyProcessHolds(t *testing.T) {
	dir := t.TempDir()
	ours, theirs := OpenCache(dir, 12), OpenCache(dir, 12)
	release := store(t, theirs, "held")
	store(t, ours, "used")()
	store(t, ours, "cold")()
	for i, content := range []string{"held", "used", "cold"} {
		must(t, os.Chtimes(ours.blob(entryOf(content).Digest), time.Unix(int64(i+1), 0), time.Unix(int64(9-i), 0)))
	}
	store(t, ours, "used")()
	store(t, ours, "next")()
	wantStored(t, ours, "held", "used", "next")

	for content, want := range map[string]string{"twelve bytes": "while other jobs hold", "thirteen byte": "limit of"} {
		_, _, err := ours.Hold([]Entry{entryOf(content)})
		if _, ok := errors.AsType[*NoRoomError](err); !ok {
			t.Errorf("%s: got %v", content, err)
		}
		wantError(t, err, want)
	}
	release()
	store(t, ours, "twelve bytes")()
	wantStored(t, ours, "twelve bytes")
}

func TestLeftoversOfAKilledProcessGo(t *testing.T) {
	name := blobName(entryOf("lost").Digest)
	c := OpenCache(folder{"v1/holds/dead": name + " 4\n", "v1/blobs/" + name + ".123": "lo"}.make(t), 4)
	store(t, c, "next")()
	wantStored(t, c, "next")
	if _, err := os.Stat(filepath.Join(c.holdPages(), "dead")); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("the holds of the killed process: %v", err)
	}
}

// send takes inputs through a cache to a new work folder.
func send(t tester, inputs Inputs, cacheDir, work string) {
	t.Helper()
	cache := OpenCache(cacheDir, 1<<30)
	missing, release, err := cache.Hold(inputs.Entries)
	must(t, err)
	defer release()
	for _, e := range missing {
		f, err := os.Open(inputs.Sources[e.Digest])
		must(t, err)
		must(t, errors.Join(cache.Put(e.Digest, e.Size, f), f.Close()))
	}
	must(t, cache.Place(inputs.Entries, work))
}

// wantSent checks the work folder that paths give, and the names that are left out.
func wantSent(t *testing.T, paths []string, options ScanOptions, want folder, skipped ...string) {
	t.Helper()
	inputs, err := Scan(paths, options)
	must(t, err)
	work := t.TempDir()
	send(t, inputs, t.TempDir(), work)
	wantFolder(t, work, want)
	wantOmitted(t, inputs.Skipped, skipped...)
}

func wantOmitted(t tester, omissions []Omission, want ...string) {
	t.Helper()
	var got []string
	for _, o := range omissions {
		got = append(got, o.Path)
	}
	if !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))) {
		t.Errorf("left out %v, want %q", omissions, want)
	}
}

func TestLinksAmongInputs(t *testing.T) {
	dir := folder{
		"p/a": "1", "p/sub/b": "2", "p/chain": "->near", "p/near": "->./sub/b", "p/loop": "->loop", "p/dangling": "->none", "p/sub/top": "->..",
		"p/winding": "->sub/../a", "p/round": "->../p/a", "p/sibling": "->../q/c", "q/c": "3",
		"p/file": "->../far/d", "p/folder": "->../far", "far/d": "4", "far/own": "->d", "far/back": "->../p/a", "far/up": "->..",
		"p/above": "->..", "p/broken": "->../none",
	}.make(t)
	must(t, os.Symlink(filepath.Join(dir, "p", "a"), filepath.Join(dir, "p", "sub", "absolute")))
	t.Chdir(dir)
	wantSent(t, []string{"p", "q"}, ScanOptions{}, folder{
		"p/a": "1", "p/sub/b": "2", "p/chain": "->near", "p/near": "->./sub/b", "p/loop": "->loop", "p/dangling": "->none", "p/sub/top": "->..",
		"p/winding": "->a", "p/round": "->a", "p/sub/absolute": "->../a", "p/sibling": "->../q/c", "q/c": "3",
		"p/file": "4", "p/folder/d": "4", "p/folder/own": "->d", "p/folder/back": "->../a",
	}, "p/above", "p/broken", "p/folder/up")
}

func TestALinkThatIsNamedIsFollowed(t *testing.T) {
	t.Chdir(folder{"d/real/x": "1", "d/link": "->real", "latest": "->d/real/x"}.make(t))
	wantSent(t, []string{"d", "d/link/x", "latest"}, ScanOptions{}, folder{"d/real/x": "1", "d/link/x": "1", "latest": "1"})
}

func TestExclude(t *testing.T) {
	dir := folder{"p/a.log": "", "p/keep": "", "p/raw/b.log": "", "p/sub/raw": ""}.make(t)
	t.Chdir(dir)
	withoutFolder := folder{"p/a.log": "", "p/keep": "", "p/sub/raw": ""}
	for glob, want := range map[string]folder{
		"*.log":        {"p/keep": "", "p/raw": "/", "p/sub/raw": ""},
		"**/*.log":     {"p/keep": "", "p/raw": "/", "p/sub/raw": ""},
		"raw":          {"p/a.log": "", "p/keep": "", "p/sub": "/"},
		"sub/raw":      {"p/a.log": "", "p/keep": "", "p/raw/b.log": "", "p/sub": "/"},
		"raw/":         withoutFolder,
		"/raw":         withoutFolder,
		"./p/raw":      withoutFolder,
		dir + "/p/raw": withoutFolder,
	} {
		wantSent(t, []string{"p"}, ScanOptions{Exclude: []string{glob}}, want)
	}
	_, err := Scan([]string{"p"}, ScanOptions{Exclude: []string{"["}})
	wantError(t, err, "to exclude is not valid")
	_, err = Scan([]string{"p"}, ScanOptions{Exclude: []string{"*.log", "!a.log"}})
	wantError(t, err, "cannot bring files back")
}

func TestExcludeAboveTheCurrentFolder(t *testing.T) {
	t.Chdir(folder{"[x]/here": "/", "[x]/p/raw/a": "", "[x]/p/keep": ""}.make(t) + "/[x]/here")
	for _, glob := range []string{"../p/raw", "./../p/r*/"} {
		wantSent(t, []string{"../p"}, ScanOptions{Exclude: []string{glob}}, folder{"p/keep": ""})
	}
}

func TestAnAvoidedFolderIsSentOnlyByName(t *testing.T) {
	t.Chdir(folder{"a": "", "out/b": ""}.make(t))
	options := ScanOptions{Avoid: func(string) string { return "is unwanted" }}
	wantSent(t, []string{"."}, options, folder{"a": ""}, "out")
	wantSent(t, []string{".", "out"}, options, folder{"a": "", "out/b": ""})
}

// addOddEntries puts in dir what can never travel, and returns the names that should be left out.
func addOddEntries(t *testing.T, dir string) []string {
	t.Helper()
	t.Chdir(dir)
	socket, err := net.Listen("unix", "socket")
	must(t, err)
	t.Cleanup(func() { socket.Close() })
	must(t, syscall.Mkfifo("pipe", 0o600))
	odd := []string{"socket", "pipe"}
	if syscall.Mknod("device", syscall.S_IFCHR|0o600, 0) == nil {
		odd = append(odd, "device")
	}
	// Root reads everything.
	if os.Geteuid() != 0 {
		must(t, errors.Join(os.WriteFile("secret", nil, 0), os.Mkdir("closed", 0)))
		odd = append(odd, "secret", "closed")
	}
	return odd
}

func TestOddInputsCostNoOthers(t *testing.T) {
	deep := strings.Repeat(strings.Repeat("d", 200)+"/", 5)
	odd := addOddEntries(t, folder{"good": "1", deep + "short": "2", deep + strings.Repeat("f", 20): "3"}.make(t))
	wantSent(t, []string{"."}, ScanOptions{}, folder{"good": "1", deep + "short": "2"}, append(odd, deep+strings.Repeat("f", 20))...)
}

func TestADamagedInputIsFetchedAgain(t *testing.T) {
	c, e := OpenCache(t.TempDir(), 100), entryOf("right")
	defer store(t, c, "right")()
	must(t, os.Truncate(c.blob(e.Digest), 2))
	for range 2 {
		if err := c.Place([]Entry{e}, t.TempDir()); !errors.Is(err, ErrDamaged) {
			t.Errorf("got %v", err)
		}
		wantStored(t, c)
	}
	store(t, c, "right")()
	must(t, c.Place([]Entry{e}, t.TempDir()))
}
