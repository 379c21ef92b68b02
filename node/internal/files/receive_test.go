//go:build unix

package files

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"
)

// recipient is a Receiver that keeps its notes.
type recipient struct {
	*Receiver
	Destination
	told []string
}

func newRecipient(to Destination) *recipient {
	r := &recipient{}
	if to.Note = func(text string) { r.told = append(r.told, text) }; to.Since.IsZero() {
		to.Since = time.Now()
	}
	r.Receiver, r.Destination = NewReceiver(to), to
	return r
}

// take delivers the result of a subtask that made some files.
func (r *recipient) take(t *testing.T, job string, index int64, made folder) error {
	t.Helper()
	var result bytes.Buffer
	must(t, pack(t, &result, made, "*"))
	return r.Receive(job, index, &result)
}

// wantNotes finishes the delivery, and checks for a part of each note.
func (r *recipient) wantNotes(t *testing.T, job string, want ...string) {
	t.Helper()
	r.Finish(job)
	all := strings.Join(r.told, "\n")
	for _, dir := range []string{r.Results, r.Into} {
		if dir != "" {
			all = strings.ReplaceAll(all, dir+"/", "")
		}
	}
	for _, part := range want {
		if !strings.Contains(all, part) {
			t.Errorf("no note has %q:\n%s", part, all)
		}
	}
	if len(r.told) != len(want) {
		t.Errorf("want %d notes:\n%s", len(want), all)
	}
}

// withStreams adds the streams of some results to a folder.
func withStreams(f folder, results ...string) folder {
	for _, name := range results {
		maps.Copy(f, folder{name + "/stdout": "out", name + "/stderr": "err"})
	}
	return f
}

func overwrite(t *testing.T, dir, name, text string) {
	t.Helper()
	must(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644))
}

func TestOnlyWhatOrthantWroteIsReplaced(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "out")
	first := newRecipient(Destination{Results: dir})
	for index := range int64(3) {
		must(t, first.take(t, "first", index+1, folder{"stale/a": "1", "link": "->both", "both": "1", "edited": "1", "touched": "1", "d/renamed": "1"}))
	}
	first.wantNotes(t, "first")
	must(t, errors.Join(os.RemoveAll(dir+"/2"), os.Rename(dir+"/1/d/renamed", dir+"/1/d/good"), os.Rename(dir, dir+"-moved")))
	dir += "-moved"
	for name, text := range map[string]string{"1/notes": "mine", "1/edited": "X", "1/touched": "X", "1/new": "mine", "1/new.kept": "mine too", "2": "mine"} {
		overwrite(t, dir, name, text)
	}

	second := newRecipient(Destination{Results: dir})
	must(t, second.take(t, "second", 1, folder{"both": "2", "edited": "2", "new": "2"}))
	must(t, second.take(t, "second", 2, folder{}))
	second.wantNotes(t, "second", "replacing results of job first",
		"1/edited has been changed since Orthant wrote it; keeping it as 1/edited.kept", "1/new was not written by Orthant; keeping it as 1/new.2.kept", "keeping it as 2.kept",
		"left from job first, and not from this one: 3", "not from this job: 1/d/good, 1/new.kept, 1/notes, 1/touched")
	must(t, os.RemoveAll(dir+"/3"))
	wantFolder(t, dir, withStreams(folder{
		"1/both": "2", "1/edited": "2", "1/new": "2",
		"1/notes": "mine", "1/edited.kept": "X", "1/touched": "X", "1/new.2.kept": "mine", "1/new.kept": "mine too", "1/d/good": "1", "2.kept": "mine",
	}, "1", "2"))
}

func TestDeliveringTwiceIsHarmless(t *testing.T) {
	work := folder{"d/a": "1", "link": "->d", "stdout": "mine", "to": "->stdout"}.make(t)
	must(t, errors.Join(os.Link(work+"/d/a", work+"/same"), os.Chmod(work+"/d/a", 0o444), os.Chmod(work+"/d", 0o555)))
	to := Destination{Results: t.TempDir(), Into: t.TempDir()}
	t.Cleanup(func() { unlockTree(work, to.Results, to.Into) })
	for range 2 {
		var result bytes.Buffer
		_, err := packFrom(t, &result, work, WholeTrees, "*")
		must(t, err)
		r := newRecipient(to)
		must(t, r.Receive("job", 1, &result))
		r.wantNotes(t, "job")
		wantFolder(t, to.Results, withStreams(folder{"1/d/a": "1", "1/same": "1", "1/link": "->d", "1/stdout.collected": "mine", "1/to": "->stdout.collected"}, "1"))
		wantSame(t, "in --into", snapshot(t, to.Into), snapshot(t, work).masked())
	}
}

func TestPlainResultsAddNoHiddenEntry(t *testing.T) {
	dir := t.TempDir()
	if probe, err := os.Open(dir); err != nil || errors.Join(setMarkAttribute(probe, "probe"), probe.Close()) != nil {
		t.Skip("no extended attributes here")
	}
	for _, job := range []string{"first", "second"} {
		must(t, newRecipient(Destination{Results: dir}).take(t, job, 1, folder{"d/a": job}))
		if entries, _ := os.ReadDir(dir); len(entries) != 1 {
			t.Errorf("the folder holds %v", entries)
		}
	}
}

func TestAFolderFromAVersionThatMarkedNothing(t *testing.T) {
	dir := folder{"1/stdout": "old", "1/stderr": "", "1/a": "old", "1/b": "old", "1/c": "same", "2/stdout": "edited", "2/stderr": "", "3/stdout": "old", "4/thesis": "mine"}.make(t)
	for name, seconds := range map[string]int64{"1/stdout": 100, "1/stderr": 100, "2/stdout": 200, "2/stderr": 100} {
		must(t, os.Chtimes(filepath.Join(dir, name), time.Time{}, time.Unix(seconds, 0)))
	}
	r := newRecipient(Destination{Results: dir})
	must(t, errors.Join(r.take(t, "job", 1, folder{"a": "new", "c": "same"}), r.take(t, "job", 2, folder{})))
	r.wantNotes(t, "job", "replacing the stdout and stderr of an earlier job", "as 1/a.kept", "as 2/stdout.kept", "as 2/stderr.kept",
		"not from this job: 1/b", "left from another job, and not from this one: 3")
	wantFolder(t, dir, withStreams(folder{
		"1/a": "new", "1/a.kept": "old", "1/b": "old", "1/c": "same", "2/stdout.kept": "edited", "2/stderr.kept": "", "3/stdout": "old", "4/thesis": "mine",
	}, "1", "2"))
}

func TestJobsThatRunTogetherLoseNothing(t *testing.T) {
	const jobs = 8
	to := Destination{Results: t.TempDir(), Into: t.TempDir(), Since: time.Now().Add(-time.Second)}
	var all sync.WaitGroup
	for i := range jobs {
		var result bytes.Buffer
		job, made := fmt.Sprint("job", i), folder{"d/shared": fmt.Sprint(i)}
		if i%2 == 0 {
			// A link's mark needs the journal, and so the lock.
			made["d/link"+job] = "->."
		}
		must(t, pack(t, &result, made, "*"))
		all.Go(func() {
			if err := NewReceiver(to).Receive(job, 1, &result); err != nil {
				t.Error(err)
			}
		})
	}
	all.Wait()
	for _, glob := range []string{to.Results + "/1*/d/shared", to.Into + "/d/shared*"} {
		names, _ := filepath.Glob(glob)
		distinct := map[string]bool{}
		for _, name := range names {
			content, _ := os.ReadFile(name)
			distinct[string(content)] = true
		}
		if len(distinct) != jobs {
			t.Errorf("of %d results, %v arrived in %v", jobs, distinct, names)
		}
	}
}

func TestInto(t *testing.T) {
	outside := t.TempDir()
	dir := folder{"mine": "m", "same": "s", "src/main": "m", "away": "->" + outside}.make(t)
	r := newRecipient(Destination{Into: dir})
	must(t, r.take(t, "first", 1, folder{"d/1": "1", "both": "1", "mixed": "1", "mine": "1", "same": "s", "src/out": "1"}))
	err := r.take(t, "first", 2, folder{"d/2": "2", "both": "2", "mixed/x": "2", "away/x": "2", "through": "->away/x", "z": "2"})
	wantError(t, err, "both: index 1 and index 2 both gave it")
	wantError(t, err, "mixed: index 1 and index 2 both gave it")
	wantError(t, err, "away: a link stands")
	r.wantNotes(t, "first", "keeping it as mine.kept", "through was left out")

	r = newRecipient(Destination{Into: dir})
	wantError(t, r.take(t, "second", 1, folder{"both": "3", "same": "3", "src": "3"}), "src: a folder stands")
	must(t, r.Receive("second", 2, bytes.NewReader(forged(t, tar.Header{Name: lockName + "/x"}))))
	r.wantNotes(t, "second", "replacing results of job first", "keeping it as same.kept", "keeps that name for itself", "its folder was left out")
	wantFolder(t, dir, folder{
		"d/1": "1", "d/2": "2", "both": "3", "mixed": "1", "mine": "1", "mine.kept": "m", "same": "3", "same.kept": "s",
		"src/main": "m", "src/out": "1", "z": "2", "away": "->" + outside,
	})
	wantFolder(t, outside, folder{})
}

func TestWhatCannotBeWrittenCostsNothingElse(t *testing.T) {
	r := newRecipient(Destination{Results: folder{"file": ""}.make(t) + "/file/out", Into: t.TempDir()})
	// No common file system has names this long.
	result := forged(t, tar.Header{Name: strings.Repeat("n", 300)}, tar.Header{Name: "good"})
	wantError(t, r.Receive("job", 1, bytes.NewReader(result)), "not a directory")
	r.wantNotes(t, "job", "was left out: file name too long")
	wantFolder(t, r.Into, folder{"good": ""})
}

func TestNotesAreBoundedAndPrintable(t *testing.T) {
	mine, theirs := folder{}, folder{}
	for i := range maxListed + 5 {
		mine[fmt.Sprint("\x1b\n", i)], theirs[fmt.Sprint("\x1b\n", i)] = "mine", "theirs"
	}
	r := newRecipient(Destination{Into: mine.make(t)})
	must(t, r.take(t, "job", 1, theirs))
	r.Finish("job")
	if all := strings.Join(r.told, " "); len(r.told) != maxListed+1 || !strings.Contains(all, "and 5 more") || strings.ContainsAny(all, "\x1b\n") {
		t.Errorf("got %q", r.told)
	}
}

func TestOnlyAbandonedStagesAreSwept(t *testing.T) {
	dir := folder{stagingPrefix + "old/a": "", stagingPrefix + "live/a": "", "mine/a": ""}.make(t)
	for _, name := range []string{stagingPrefix + "old", "mine"} {
		must(t, os.Chtimes(filepath.Join(dir, name), time.Time{}, time.Now().Add(-2*abandonedAfter)))
	}
	NewReceiver(Destination{Into: dir}).Finish("job")
	wantFolder(t, dir, folder{stagingPrefix + "live/a": "", "mine/a": ""})
}

func TestAFileThatWasMadeExecutableArrivesSo(t *testing.T) {
	work, dir := folder{"script": "same"}.make(t), folder{"script": "same"}.make(t)
	must(t, errors.Join(os.Chmod(work+"/script", 0o755), os.Chmod(dir+"/script", 0o644)))
	var result bytes.Buffer
	_, err := packFrom(t, &result, work, WholeTrees, "*")
	must(t, err)
	r := newRecipient(Destination{Into: dir})
	must(t, r.Receive("job", 1, &result))
	r.wantNotes(t, "job", "keeping it as script.kept")
	if info, err := os.Stat(dir + "/script"); err != nil || !isExecutable(info.Mode()) {
		t.Errorf("got %v, %v", info, err)
	}
}
