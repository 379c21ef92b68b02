//go:build linux

package files

import (
	"archive/tar"
	"bytes"
	"errors"
	"flag"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func selectAll(t rapid.TB, work string) *Selection {
	selection, err := Select(work, []string{"."})
	must(t, err)
	return selection
}

func productOf(t rapid.TB, work string) ([]byte, Fingerprint) {
	var product bytes.Buffer
	fingerprint, steady, err := selectAll(t, work).PackProduct(&product, "ann")
	if must(t, err); !steady {
		t.Fatalf("files that nothing changed are not steady")
	}
	return product.Bytes(), fingerprint
}

func asFile(t rapid.TB, content []byte, dir string) *os.File {
	f, err := os.CreateTemp(dir, "")
	must(t, err)
	_, err = f.Write(content)
	must(t, errors.Join(err, os.Remove(f.Name())))
	return f
}

func TestRandomTreesSurviveAsProducts(t *testing.T) {
	base := t.TempDir()
	must(t, os.WriteFile(base+"/stream", []byte("said"), 0o600))
	if checks := flag.Lookup("rapid.checks"); checks.Value.String() == checks.DefValue {
		must(t, checks.Value.Set("25"))
		defer func() { must(t, checks.Value.Set(checks.DefValue)) }()
	}
	seeded(t, func(t *rapid.T) {
		work, next := base+"/work", base+"/next"
		must(t, errors.Join(os.Mkdir(work, 0o700), os.Mkdir(next, 0o700)))
		defer func() {
			unlockTree(base)
			must(t, errors.Join(os.RemoveAll(work), os.RemoveAll(next)))
		}()
		odd := growTree(t, work)
		want := snapshot(t, work)
		for name, s := range want {
			s.mode &^= fs.ModeSetuid | fs.ModeSetgid | fs.ModeSticky
			if want[name] = s; slices.Contains(odd, name) {
				delete(want, name)
			}
		}
		product, fingerprint := productOf(t, work)
		blob := asFile(t, product, base)
		defer blob.Close()
		if !OwnedBy(blob, "ann") || OwnedBy(blob, "bob") {
			t.Errorf("the product is not only its owner's")
		}
		must(t, UnpackProduct(blob, next))
		wantSame(t, "unpacked", snapshot(t, next), want)

		var packed, rebuilt bytes.Buffer
		must(t, selectAll(t, work).Pack(&packed, base+"/stream", base+"/stream", WholeTrees))
		must(t, ResultOfProduct(&rebuilt, blob))
		must(t, Verify(bytes.NewReader(rebuilt.Bytes())))
		for _, result := range [][]byte{packed.Bytes(), rebuilt.Bytes()} {
			archive := asFile(t, result, base)
			var again bytes.Buffer
			got, empty, err := ProductOfResult(&again, archive, "ann")
			must(t, errors.Join(err, archive.Close()))
			if !bytes.Equal(again.Bytes(), product) || got != fingerprint || empty != (len(want) == 0) {
				t.Fatalf("the result gives another product: fingerprint %x for %x, empty %v", got, fingerprint, empty)
			}
		}
		if len(want) == 0 {
			return
		}

		name := rapid.SampledFrom(slices.Sorted(maps.Keys(want))).Draw(t, "changed")
		full, mode := filepath.Join(next, name), want[name].mode
		unlocked := os.Geteuid() == 0 || want[filepath.Dir(name)].mode&0o200 != 0
		differs := true
		switch change := rapid.SampledFrom([]string{"time", "mode", "content", "name"}).Draw(t, "change"); {
		case change == "name" && unlocked:
			must(t, os.Rename(full, full+"2"))
		case mode.Type() == fs.ModeSymlink && unlocked:
			must(t, errors.Join(os.Remove(full), os.Symlink("elsewhere", full)))
		case mode.Type() == fs.ModeSymlink:
			return
		case change == "mode":
			must(t, os.Chmod(full, mode^0o010))
		case change == "content" && mode.IsRegular():
			content, err := os.ReadFile(full)
			if must(t, err); len(content) == 0 {
				content = []byte{0}
			}
			content[len(content)-1]++
			must(t, errors.Join(os.Chmod(full, 0o600), os.WriteFile(full, content, 0), os.Chmod(full, mode)))
		default:
			must(t, os.Chtimes(full, time.Time{}, time.Unix(77, 7)))
			differs = false
		}
		if _, got := productOf(t, next); (got != fingerprint) != differs {
			t.Errorf("the fingerprint differs: %v, want %v", !differs, differs)
		}
	})
}

func TestAProductReplacesWhatIsInItsWayAndWritesThroughNothing(t *testing.T) {
	product, _ := productOf(t, folder{"a": "new", "b/c": "new", "d/e": "new", "f": "new", "g/h": "new"}.make(t))
	blob := asFile(t, product, t.TempDir())
	defer blob.Close()
	outside, work := folder{"file": "old"}.make(t), folder{"d/own": "old", "g": "old"}.make(t)
	must(t, errors.Join(os.Symlink(outside+"/file", work+"/a"), os.Symlink(outside, work+"/b"), os.Link(outside+"/file", work+"/f"), os.Chmod(work+"/d", 0o500)))
	before := snapshot(t, outside)
	must(t, UnpackProduct(blob, work))
	wantSame(t, "outside", snapshot(t, outside), before)
	for name, want := range map[string]string{"a": "new", "b/c": "new", "d/e": "new", "d/own": "old", "f": "new", "g/h": "new"} {
		if got, err := os.ReadFile(filepath.Join(work, name)); string(got) != want {
			t.Errorf("%s has %q, %v", name, got, err)
		}
	}
	blocked := folder{"a/mine": ""}.make(t)
	err := UnpackProduct(blob, blocked)
	if got, _ := os.ReadFile(filepath.Join(blocked, "a")); err != nil || string(got) != "new" {
		t.Errorf("with a folder in its way a has %q, %v", got, err)
	}
}

func TestMalformedProductsMakeNothing(t *testing.T) {
	pack := func(members ...member) []byte {
		var body bytes.Buffer
		archive := tar.NewWriter(&body)
		for _, m := range append([]member{{name: "first", kind: file}}, members...) {
			must(t, writeMember(archive, m, bytes.NewReader(make([]byte, m.size))))
		}
		must(t, archive.Close())
		return append(body.Bytes(), ownerTag("ann")...)
	}
	whole := pack(member{name: "a", kind: file, size: 2000})
	for name, product := range map[string][]byte{
		"nothing":        nil,
		"no trailer":     whole[:len(whole)-trailerSize],
		"cut in a file":  whole[:len(whole)-2*trailerSize],
		"a way up":       pack(member{name: "../a", kind: file}),
		"a link out":     pack(member{name: "a", kind: symlink, target: "../b"}),
		"below a link":   pack(member{name: "a", kind: symlink, target: "."}, member{name: "a/b", kind: file}),
		"a stream":       pack(member{name: stdoutName, kind: file}),
		"a link to none": pack(member{name: "a", kind: hardLink, target: "b"}),
	} {
		work := t.TempDir()
		blob := asFile(t, product, work)
		for _, err := range []error{UnpackProduct(blob, work), ResultOfProduct(io.Discard, blob)} {
			if !errors.Is(err, ErrBadResult) {
				t.Errorf("%s: %v", name, err)
			}
		}
		must(t, blob.Close())
		wantSame(t, name, snapshot(t, work), picture{})
	}
}

func TestAFullDiskIsNotBlamedOnTheResult(t *testing.T) {
	product, _ := productOf(t, folder{"a": string(make([]byte, 100_000))}.make(t))
	blob := asFile(t, product, t.TempDir())
	defer blob.Close()
	full, err := os.OpenFile("/dev/full", os.O_WRONLY, 0)
	if err != nil {
		t.Skip(err)
	}
	defer full.Close()
	if err := ResultOfProduct(full, blob); !errors.Is(err, syscall.ENOSPC) || errors.Is(err, ErrBadResult) {
		t.Errorf("got %v", err)
	}
}

func TestStampsAndSteadinessFollowTheSelectedFiles(t *testing.T) {
	work := folder{"d/state": "1"}.make(t)
	selected := func() *Selection {
		selection, err := Select(work, []string{"d/state"})
		must(t, err)
		return selection
	}
	first := selected().Stamp()
	if must(t, os.WriteFile(work+"/d/log", nil, 0o600)); selected().Stamp() != first {
		t.Error("a file that is not selected changed the stamp")
	}
	if must(t, os.WriteFile(work+"/d/state", []byte("12"), 0o600)); selected().Stamp() == first {
		t.Error("a selected file did not change the stamp")
	}
	selection := selected()
	must(t, os.Remove(work+"/d/state"))
	if _, steady, err := selection.PackProduct(io.Discard, "ann"); steady || err != nil {
		t.Errorf("with a file gone: steady %v, %v", steady, err)
	}
}
