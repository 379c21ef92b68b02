//go:build unix

package files

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

// testdata has the streams of every packed result. Some tests change the current folder.
var testdata, _ = filepath.Abs("testdata")

func streamPath(name string) string { return filepath.Join(testdata, name) }

func packFrom(t tester, w io.Writer, work string, edition Edition, globs ...string) (*Selection, error) {
	t.Helper()
	selection, err := Select(work, globs)
	must(t, err)
	return selection, selection.Pack(w, streamPath("stdout"), streamPath("stderr"), edition)
}

func pack(t *testing.T, w io.Writer, work folder, globs ...string) error {
	t.Helper()
	_, err := packFrom(t, w, work.make(t), WholeTrees, globs...)
	return err
}

func unpack(r io.Reader, results string, index int64) error {
	return NewReceiver(Destination{Results: results}).Receive("job", index, r)
}

// wantCollected checks what arrives of a work folder, besides the streams.
func wantCollected(t *testing.T, work, globs string, want folder, skipped ...string) *Selection {
	t.Helper()
	var result bytes.Buffer
	selection, err := packFrom(t, &result, work, WholeTrees, strings.Fields(globs)...)
	must(t, err)
	must(t, Verify(bytes.NewReader(result.Bytes())))
	dir := filepath.Join(t.TempDir(), "results")
	must(t, unpack(&result, dir, 7))
	maps.Copy(want, folder{"stdout": "out", "stderr": "err"})
	wantFolder(t, filepath.Join(dir, "7"), want)
	wantOmitted(t, selection.Skipped, skipped...)
	return selection
}

func TestResultsTravel(t *testing.T) {
	work := folder{
		"a.csv": "a", "b.txt": "b", "out/deep/c.csv": "c", "out/tool": "x:t", "out/empty": "/", "stray": "->/", `[1]\,`: "odd",
		"stdout": "mine", "stdout.collected": "also", "Stderr/log": "l", "log": "->Stderr/log",
	}.make(t)
	for globs, want := range map[string]folder{
		"nothing":             {},
		"*.csv ./b.txt":       {"a.csv": "a", "b.txt": "b"},
		"**/*.csv a.*":        {"a.csv": "a", "out/deep/c.csv": "c"},
		"{out/*/*,b.txt}":     {"b.txt": "b", "out/deep/c.csv": "c"},
		`\[1\]\\\,`:           {`[1]\,`: "odd"},
		"out/":                {"out/deep/c.csv": "c", "out/tool": "x:t", "out/empty": "/"},
		"stdout Stderr log":   {"stdout.collected": "mine", "Stderr.collected/log": "l", "log": "->Stderr.collected/log"},
		"stdout.coll* stdout": {"stdout.collected": "also", "stdout.collected.collected": "mine"},
	} {
		wantCollected(t, work, globs, want)
	}
}

func TestLinksAmongOutputs(t *testing.T) {
	outside := folder{"secret": "s"}.make(t)
	work := folder{
		"run3/a": "1", "latest": "->run3", "chain": "->latest", "loop": "->loop", "dangling": "->none", "run3/top": "->..",
		"away": "->" + outside, "up": "->..", "second": "->away", "sly": "->run3/top/..", "winding": "->run3/../latest",
	}.make(t)
	must(t, os.Symlink(filepath.Join(work, "run3", "a"), filepath.Join(work, "absolute")))
	wantCollected(t, work, "*", folder{
		"run3/a": "1", "latest": "->run3", "chain": "->latest", "loop": "->loop", "dangling": "->none", "run3/top": "->..",
		"second": "->away", "winding": "->latest", "absolute": "->run3/a",
	}, "away", "up", "sly")
	wantCollected(t, work, "chain/a loop/a", folder{"chain": "->latest", "latest": "->run3", "run3/a": "1", "loop": "->loop"})
	wantCollected(t, work, "away/* second/secret", folder{"second": "->away"}, "away")
	wantCollected(t, work, "**/secret */secret", folder{})
	wantCollected(t, work, "absolute", folder{"absolute": "->run3/a"}, "run3/a")
}

func TestOddOutputsCostNoOthers(t *testing.T) {
	deep := strings.Repeat(strings.Repeat("d", 200)+"/", 5)
	longest := deep + strings.Repeat("f", MaxPath-len(deep))
	work := folder{"good": "1", longest: "2", longest + "f": "3"}.make(t)
	odd := addOddEntries(t, work)
	selection := wantCollected(t, work, "* pipe none/* good/x good", folder{"good": "1", longest: "2"}, append(odd, longest+"f")...)
	if want := []int{1, 2, 3}; !slices.Equal(selection.Missing, want) {
		t.Errorf("patterns %v are missing, want %v", selection.Missing, want)
	}
}

func TestCheckGlobs(t *testing.T) {
	for glob, want := range map[string]string{"../x": "leaves", "/etc/hosts": "leaves", "[": "no valid", "": "no valid", strings.Repeat("{a/,b/}", 13): "alternatives"} {
		wantError(t, CheckGlobs([]string{"ok", glob}), want)
	}
}

func TestDotsThatAPatternHidesLeadNowhere(t *testing.T) {
	work := filepath.Join(folder{"secret": "s", "work/a/b": ""}.make(t), "work")
	wantCollected(t, work, `{../secret,x} \.\./secret a/\.\./a`, folder{})
}

// A walk that strayed would name the folder whose path is too long.
func TestAWalkGoesOnlyWherePatternsReach(t *testing.T) {
	deep := "huge/" + strings.Repeat(strings.Repeat("d", 204)+"/", 4) + strings.Repeat("d", 204)
	work := folder{"a.csv": "a", "out/b.csv": "b", deep: "/"}.make(t)
	wantCollected(t, work, "*.csv */*.csv out/**/*.csv {out/x,y}", folder{"a.csv": "a", "out/b.csv": "b"})
	wantCollected(t, work, "**/*.csv", folder{"a.csv": "a", "out/b.csv": "b"}, deep)
}

func TestCollectedFilesAreLimited(t *testing.T) {
	c := newCollector("", 0)
	for i := range MaxEntries {
		c.take(member{name: fmt.Sprint(i), kind: file}, nil)
	}
	must(t, c.Overflow)
	c.take(member{name: "more", kind: file}, nil)
	if wantError(t, c.Overflow, "limit of 100000"); len(c.taken) != MaxEntries {
		t.Errorf("%d files are collected", len(c.taken))
	}

	// A result begins with stdout and stderr.
	check := checker{layout: tree{}, files: MaxEntries + 1}
	_, err := check.admit(member{name: "last", kind: file})
	must(t, err)
	_, err = check.admit(member{name: "more", kind: file})
	wantError(t, err, "limit of 100000")
}

// meddler calls a function once a result has reached some size.
type meddler struct {
	bytes.Buffer
	at     int
	meddle func()
}

func (m *meddler) Write(p []byte) (int, error) {
	if m.Len() < m.at && m.Len()+len(p) >= m.at {
		m.meddle()
	}
	return m.Buffer.Write(p)
}

func TestFilesThatChangeWhileTheyArePacked(t *testing.T) {
	big := strings.Repeat("x", 200_000)
	for name, c := range map[string]struct {
		meddle func(work string) error
		want   folder
		note   string
	}{
		"grows":   {func(work string) error { return os.Truncate(work+"/a", 300_000) }, folder{"a": big, "b": "2"}, `"a" changed`},
		"shrinks": {func(work string) error { return os.Truncate(work+"/a", 10) }, folder{"b": "2"}, `"a" was left out`},
		"goes":    {func(work string) error { return os.Remove(work + "/b") }, folder{"a": big}, `"b" was left out`},
		"becomes a pipe": {
			func(work string) error { return errors.Join(os.Remove(work+"/b"), syscall.Mkfifo(work+"/b", 0o600)) }, folder{"a": big}, `"b" was left out`,
		},
	} {
		t.Run(name, func(t *testing.T) {
			work := folder{"a": big, "b": "2"}.make(t)
			result := &meddler{at: 10_000, meddle: func() { must(t, c.meddle(work)) }}
			selection, err := packFrom(t, result, work, WholeTrees, "*")
			if errors.Is(err, errShrunk) {
				// The request manager asks again.
				result = &meddler{}
				err = selection.Pack(result, streamPath("stdout"), streamPath("stderr"), WholeTrees)
			}
			must(t, err)
			to := newRecipient(Destination{Into: t.TempDir()})
			must(t, to.Receive("job", 1, result))
			wantFolder(t, to.Into, c.want)
			to.wantNotes(t, "job", c.note)
		})
	}
}

func TestOlderReadersGetOnlyFiles(t *testing.T) {
	work := folder{"d/a": "1", "empty": "/", "link": "->d/a", "\xff": "2"}.make(t)
	must(t, os.Link(filepath.Join(work, "d", "a"), filepath.Join(work, "same")))
	var packed, whole, downgraded bytes.Buffer
	_, err := packFrom(t, &packed, work, 0, "*")
	must(t, err)
	_, err = packFrom(t, &whole, work, WholeTrees, "*")
	must(t, err)
	must(t, Downgrade(&downgraded, io.NewSectionReader(bytes.NewReader(whole.Bytes()), 0, int64(whole.Len()))))
	for _, result := range []io.Reader{&packed, &downgraded} {
		got := folder{}
		for archive := tar.NewReader(result); ; {
			header, err := archive.Next()
			if errors.Is(err, io.EOF) {
				break
			}
			must(t, err)
			content, _ := io.ReadAll(archive)
			if got[header.Name] = string(content); header.Typeflag != tar.TypeReg {
				t.Errorf("%s is of type %c", header.Name, header.Typeflag)
			}
		}
		const why = " was left out, since an older version of Orthant takes this result\n"
		if want := (folder{"stdout": "out", "stderr": `errorthant: "link"` + why + `orthant: "\xff"` + why, "d/a": "1", "same": "1"}); !maps.Equal(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestAResultWithNoTimesArrivesAsNew(t *testing.T) {
	dir := t.TempDir()
	must(t, unpack(bytes.NewReader(forged(t, tar.Header{Name: "d/a", Mode: 0o644})), dir, 1))
	for _, name := range []string{"1/stdout", "1/d", "1/d/a"} {
		info, err := os.Stat(filepath.Join(dir, name))
		if must(t, err); time.Since(info.ModTime()) > 24*time.Hour {
			t.Errorf("%s is dated %v", name, info.ModTime())
		}
	}
}

func TestFullDisk(t *testing.T) {
	full, err := os.OpenFile("/dev/full", os.O_WRONLY, 0)
	if err != nil {
		t.Skip(err)
	}
	defer full.Close()
	if err := pack(t, full, folder{}); !errors.Is(err, ErrDiskFull) {
		t.Errorf("got %v", err)
	}
}

// forged is a result with these empty members after stdout and stderr.
func forged(t testing.TB, members ...tar.Header) []byte {
	t.Helper()
	var result bytes.Buffer
	archive := tar.NewWriter(&result)
	for _, header := range append([]tar.Header{{Name: "stdout"}, {Name: "stderr"}}, members...) {
		must(t, archive.WriteHeader(&header))
	}
	must(t, archive.Close())
	return result.Bytes()
}

func TestBadResultsChangeNothing(t *testing.T) {
	before := folder{"results/1/stdout": "earlier"}
	dir, good := before.make(t), forged(t, tar.Header{Name: "file"})
	for name, result := range map[string][]byte{
		"dot dot":      forged(t, tar.Header{Name: "../../escaped"}),
		"absolute":     forged(t, tar.Header{Name: filepath.Join(dir, "escaped")}),
		"symlink":      forged(t, tar.Header{Name: "l", Typeflag: tar.TypeSymlink, Linkname: dir}, tar.Header{Name: "l/escaped"}),
		"link up":      forged(t, tar.Header{Name: "l", Typeflag: tar.TypeSymlink, Linkname: ".."}),
		"chain":        forged(t, tar.Header{Name: "l", Typeflag: tar.TypeSymlink, Linkname: "."}, tar.Header{Name: "m", Typeflag: tar.TypeSymlink, Linkname: "l/.."}),
		"below a link": forged(t, tar.Header{Name: "l", Typeflag: tar.TypeSymlink, Linkname: "."}, tar.Header{Name: "l/m", Typeflag: tar.TypeSymlink, Linkname: ".."}),
		"other name":   forged(t, tar.Header{Name: "f", PAXRecords: map[string]string{ownNameRecord: "../f"}}),
		"hard link":    forged(t, tar.Header{Name: "l", Typeflag: tar.TypeLink, Linkname: "../1/stdout"}),
		"device":       forged(t, tar.Header{Name: "d", Typeflag: tar.TypeChar}),
		"repeat":       forged(t, tar.Header{Name: "stdout"}),
		"below a file": forged(t, tar.Header{Name: "stdout/x"}),
		"no stdout":    good[512:],
		"cut short":    good[:2*512],
		"half trailer": good[:len(good)-512],
		"empty":        nil,
	} {
		for _, err := range []error{Verify(bytes.NewReader(result)), unpack(bytes.NewReader(result), filepath.Join(dir, "results"), 1)} {
			if !errors.Is(err, ErrBadResult) {
				t.Errorf("%s: got %v", name, err)
			}
		}
	}
	for _, job := range []string{"", "..", "../x", "a b"} {
		wantError(t, NewReceiver(Destination{Results: filepath.Join(dir, "results")}).Receive(job, 1, bytes.NewReader(good)), "no ID")
	}
	wantFolder(t, dir, before)
}

func TestOpenMember(t *testing.T) {
	archive, err := os.Create(filepath.Join(t.TempDir(), "result"))
	must(t, err)
	defer archive.Close()
	long := strings.Repeat("é", 90)
	must(t, pack(t, archive, folder{long: "content"}, "*"))
	for name, want := range map[string]string{"stdout": "out", "stderr": "err", long: "content"} {
		member, err := OpenMember(archive, name)
		must(t, err)
		if got, _ := io.ReadAll(member); string(got) != want {
			t.Errorf("%s holds %q, want %q", name, got, want)
		}
	}
	if _, err := OpenMember(archive, "absent"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("got %v", err)
	}
}

func TestBigFilesStream(t *testing.T) {
	const size = 32 << 20
	work := folder{"big": ""}.make(t)
	big := filepath.Join(work, "big")
	must(t, os.Truncate(big, size))
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)

	inputs, err := Scan([]string{big}, ScanOptions{})
	must(t, err)
	entries := inputs.Entries
	source, err := os.Open(big)
	must(t, err)
	defer source.Close()
	cache, placed, results := OpenCache(t.TempDir(), size), t.TempDir(), t.TempDir()
	must(t, errors.Join(cache.Put(entries[0].Digest, size, source), cache.Place(entries, placed)))
	r, w := io.Pipe()
	go func() {
		_, err := packFrom(t, w, placed, WholeTrees, "big")
		w.CloseWithError(err)
	}()
	must(t, unpack(r, results, 1))

	runtime.ReadMemStats(&after)
	if got, err := imprintOf(filepath.Join(results, "1", "big")); err != nil || got.digest != entries[0].Digest {
		t.Errorf("the file came back changed (error %v)", err)
	}
	if allocated := after.TotalAlloc - before.TotalAlloc; allocated > size/16 {
		t.Errorf("allocated %d bytes to move %d", allocated, size)
	}
}

func FuzzUnpack(f *testing.F) {
	f.Add(forged(f, tar.Header{Name: "a/b"}))
	f.Add(forged(f, tar.Header{Name: "../é", Typeflag: tar.TypeSymlink, Linkname: ".."}))
	f.Add(forged(f, tar.Header{Name: "a/b"}, tar.Header{Name: "a/c", Typeflag: tar.TypeSymlink, Linkname: "../a"}, tar.Header{Name: "d", Typeflag: tar.TypeLink, Linkname: "a/b"}))
	f.Fuzz(func(t *testing.T, result []byte) {
		dir := t.TempDir()
		err := unpack(bytes.NewReader(result), dir, 1)
		if err == nil && Verify(bytes.NewReader(result)) != nil {
			t.Error("Receive took what Verify refuses")
		}
		left, _ := os.ReadDir(dir)
		left = slices.DeleteFunc(left, func(e fs.DirEntry) bool { return e.Name() == journalName })
		if errors.Is(err, ErrBadResult) && len(left) != 0 || err == nil && len(left) != 1 {
			t.Errorf("left %v after the error %v", left, err)
		}
	})
}
