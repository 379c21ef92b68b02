//go:build linux

package files

import (
	"errors"
	"os"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestRoots(t *testing.T) {
	entries := func(names string) (list []Entry) {
		for name := range strings.FieldsSeq(names) {
			name, isDir := strings.CutSuffix(name, "/")
			list = append(list, Entry{Path: name, Dir: isDir})
		}
		return list
	}
	for _, c := range []struct{ shared, others, want string }{
		{"", "a", ""},
		{"data/ref/ data/ref/a data/ref/b/ data/ref/b/c", "data/x", "data/ref"},
		{"data/a data/b env/ env/implied/c", "", "data/a data/b env"},
		{"d/ d/a d/e/ d/e/f d/g/ d/g/h", "d/g/own", "d/a d/e d/g/h"},
		{"a/ a.b/ a/x", "", "a a.b"},
	} {
		if got := Roots(entries(c.shared), entries(c.others)); !slices.Equal(got, strings.Fields(c.want)) {
			t.Errorf("%q beside %q: %q", c.shared, c.others, got)
		}
	}
}

func TestLentPathsAreNotSelected(t *testing.T) {
	selection, err := Select(folder{"data/ref/a.pt": "", "data/own.pt": ""}.make(t), []string{"**/*.pt", "data/ref/a.pt"}, "data/ref")
	must(t, err)
	if len(selection.members) != 2 || selection.members[1].name != "data/own.pt" {
		t.Errorf("selected %+v", selection.members)
	}
}

func TestLinkedTreesTakeNoRoomAndKeepTheirAttributes(t *testing.T) {
	source := folder{"env/a": "same", "env/b": "same", "env/c": "other"}.make(t)
	must(t, errors.Join(os.Chmod(source+"/env/c", 0o555), os.Chtimes(source+"/env/b", time.Time{}, time.Unix(5, 5)), os.Symlink("c", source+"/env/link")))
	inputs, err := Scan([]string{source + "/./env"}, ScanOptions{})
	must(t, err)
	cacheDir, first, second, third := t.TempDir(), t.TempDir(), t.TempDir(), t.TempDir()
	send(t, inputs, cacheDir, t.TempDir())
	cache := OpenCache(cacheDir, 1<<20)
	linked := func(dir string) (names string) {
		for _, e := range inputs.Entries {
			blob, _ := os.Stat(cache.Path(e.Digest))
			if info, _ := os.Lstat(dir + "/" + e.Path); os.SameFile(blob, info) {
				names += e.Path[len("env/"):]
			}
		}
		return names
	}
	must(t, cache.LinkTree(inputs.Entries, first))
	_, release, err := cache.Hold(inputs.Entries)
	must(t, err)
	defer release()
	must(t, cache.LinkTree(inputs.Entries, second))
	later := slices.Clone(inputs.Entries)
	for i := range later {
		later[i].ModTime = time.Unix(9, 0)
	}
	must(t, cache.LinkTree(later, third))
	if got := []string{linked(first), linked(second), linked(third)}; !slices.Equal(got, []string{"ac", "ac", ""}) {
		t.Errorf("the files linked are %q", got)
	}
	for _, dir := range []string{first, second} {
		wantSame(t, "in a linked tree", snapshot(t, dir), snapshot(t, source))
	}

	must(t, os.Truncate(first+"/env/c", 1))
	if err := cache.LinkTree(inputs.Entries, t.TempDir()); !errors.Is(err, ErrDamaged) {
		t.Errorf("with a blob cut short: %v", err)
	}
}
