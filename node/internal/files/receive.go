package files

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

// abandonedAfter is longer than any result takes to arrive.
const abandonedAfter = 7 * 24 * time.Hour

// jobPattern keeps a job's ID safe in a mark and in a file's name.
var jobPattern = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[0-9a-z]{1,32}$`) })

// A Destination says where the results of one job go.
type Destination struct {
	// Results gets a folder for each index, with the streams and what was collected.
	Results string
	// Into gets what was collected, under its own paths.
	Into string
	// Since is when the caller began. A job that has delivered since then ran beside this one, so its files are kept.
	Since time.Time
	// Note is told what a user should know. It may be nil.
	Note func(string)
}

// A Receiver delivers the results of one job. It removes and replaces only what
// Orthant delivered and nobody has changed. Several may share a folder, in any processes.
type Receiver struct {
	folders []*receivingFolder
	notes   *notes
}

// receivingFolder is one of a Destination's folders.
type receivingFolder struct {
	dir string
	// indexed means that each result has a folder of its own here.
	indexed bool
	since   time.Time
	job     string
	marks   deliveryMarks
	notes   *notes
	// given has the first subtask that gave each path.
	given map[string]giver
}

type giver struct {
	index int64
	isDir bool
}

// Prepare makes a folder of a Destination, and finds out whether it can be written.
func Prepare(dir string) error {
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	probe, err := os.MkdirTemp(dir, stagingPrefix)
	if err != nil {
		return fmt.Errorf("%s: %w", dir, bare(err))
	}
	return os.Remove(probe)
}

// NewReceiver touches no file.
func NewReceiver(to Destination) *Receiver {
	r := &Receiver{notes: newNotes(to.Note)}
	for i, dir := range [...]string{to.Results, to.Into} {
		if dir != "" {
			r.folders = append(r.folders, &receivingFolder{dir: dir, indexed: i == 0, since: to.Since, marks: deliveryMarks{dir: dir}, notes: r.notes, given: map[string]giver{}})
		}
	}
	return r
}

// Receive delivers one subtask's result. A result that is bad or cut short changes nothing.
// After any other error, all that could be delivered has been. If the error is
// Exhausted, the same result can be given again.
func (r *Receiver) Receive(job string, index int64, archive io.Reader) error {
	if !jobPattern().MatchString(job) {
		return fmt.Errorf("%w: %.40q is no ID of a job", ErrBadResult, job)
	}
	var stagings stagings
	for _, folder := range r.folders {
		folder.job = job
		s := newStaging(folder, index)
		defer s.discard()
		stagings = append(stagings, s)
	}
	err := walk(archive, func(m member, content io.Reader) error {
		if m.kind == notice {
			r.notes.say(oddEntry, "index %d: %.400s", index, m.target)
			return nil
		}
		return stagings.add(m, content)
	})
	if err != nil && !errors.Is(err, errNoStaging) {
		return err
	}
	var problems []error
	for _, s := range stagings {
		problems = append(problems, s.commit())
	}
	return errors.Join(problems...)
}

// Finish says what the results folder holds that is not from the job, and sums up the notes that were held back.
func (r *Receiver) Finish(job string) {
	for _, folder := range r.folders {
		// Neither step is needed for the results, so what cannot be read is passed over.
		entries, _ := os.ReadDir(folder.dir)
		if folder.sweep(entries); folder.indexed {
			folder.noteOtherJobs(job, entries)
		}
	}
	r.notes.finish()
}

// sweep removes the hidden folders that killed processes left.
func (f *receivingFolder) sweep(entries []os.DirEntry) {
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), stagingPrefix) {
			continue
		}
		if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > abandonedAfter {
			os.RemoveAll(filepath.Join(f.dir, entry.Name()))
		}
	}
}

func (f *receivingFolder) noteOtherJobs(job string, entries []os.DirEntry) {
	_ = f.marks.refresh()
	left := map[string][]int64{}
	for _, entry := range entries {
		index, err := strconv.ParseInt(entry.Name(), 10, 64)
		if _, delivered := f.given[entry.Name()]; err != nil || delivered || folderOf(index) != entry.Name() {
			continue
		}
		stdout := path.Join(entry.Name(), stdoutName)
		if _, err := os.Lstat(filepath.Join(f.dir, stdout)); err != nil {
			continue
		}
		if m, marked := f.marks.of(stdout); !marked {
			left["another job"] = append(left["another job"], index)
		} else if m.job != job {
			left["job "+m.job] = append(left["job "+m.job], index)
		}
	}
	for _, other := range slices.Sorted(maps.Keys(left)) {
		var names []string
		for _, index := range slices.Sorted(slices.Values(left[other])) {
			names = append(names, f.show(folderOf(index)))
		}
		f.notes.say(otherJob, "left from %s, and not from this one: %s", other, listed(names))
	}
}

func folderOf(index int64) string { return strconv.FormatInt(index, 10) }

// show gives a path as the user would type it.
func (f *receivingFolder) show(name string) string { return filepath.Join(f.dir, name) }
