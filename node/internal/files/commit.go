package files

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/orthant/orthant/space"
)

// keptSuffix is added to the name of a user's entry that stood in a result's way.
const keptSuffix = ".kept"

// commit moves a staged result into place.
func (s *staging) commit() error {
	if s.failure == nil {
		s.makeLinks()
	}
	if s.failure == nil {
		// Windows renames no folder that is open.
		s.root.Close()
		s.failure = s.place()
	}
	return errors.Join(append(s.problems, writeError("write "+s.show(s.final(".")), s.failure))...)
}

func (s *staging) place() (err error) {
	// The usual result is one rename, and needs no lock.
	selfMarked := !slices.ContainsFunc(s.entries, func(e *staged) bool { return !e.attached })
	if s.indexed && selfMarked && s.moveWhole() || len(s.entries) == 0 {
		return nil
	}
	unlock, err := lockFolder(s.dir)
	if err != nil {
		return err
	}
	defer unlock()
	if err := s.marks.refresh(); Exhausted(err) {
		return err
	}
	defer func() {
		// If the marks are not written, a later delivery only keeps this result aside instead of replacing it.
		if unmarked := s.marks.flush(s.top); Exhausted(unmarked) {
			err = unmarked
		}
	}()
	if s.indexed {
		return s.replaceFolder()
	}
	return s.merge()
}

// moveWhole renames the hidden folder to the result's folder, if there is none.
func (s *staging) moveWhole() bool {
	if _, err := s.top.Lstat(s.final(".")); !errors.Is(err, fs.ErrNotExist) || s.top.Rename(s.name, s.final(".")) != nil {
		return false
	}
	s.name, s.given[s.final(".")] = "", giver{s.index, true}
	for _, e := range s.entries {
		s.journalIfNeeded(e)
	}
	s.sealDirs(s.entries)
	return true
}

func (s *staging) journalIfNeeded(e *staged) {
	if !e.attached {
		s.marks.journal(s.final(e.name), e.mark)
	}
}

func (s *staging) sealDirs(entries []*staged) {
	for _, e := range slices.Backward(entries) {
		if m := e.member; m.kind == dir {
			m.name = s.final(m.name)
			seal(s.top, m)
		}
	}
}

// replaceFolder delivers to a result's folder that may be there already.
func (s *staging) replaceFolder() error {
	folder := s.final(".")
	// Another delivery that needs no lock may take the name each time that it is free.
	for !s.moveWhole() {
		info, err := s.top.Lstat(folder)
		earlier, marked := s.marks.of(path.Join(folder, stdoutName))
		switch {
		case errors.Is(err, fs.ErrNotExist):
			err = s.top.Mkdir(folder, 0o777)
		case err != nil:
		case !info.IsDir():
			err = s.keepAside(folder, keptSuffix, "was not written by Orthant")
		case marked && s.ranBeside(earlier):
			err = s.keepAsideFor(folder, earlier)
		default:
			return s.refill(folder)
		}
		if err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	return nil
}

// refill takes an earlier result out of its folder, and puts this one among what is left.
func (s *staging) refill(folder string) error {
	if err := s.removeUnmarkedStreams(folder); err != nil {
		return err
	}
	strays, err := s.retire(folder)
	if err != nil {
		return err
	}
	// stdout comes last, so that whoever waits for it finds the rest.
	s.entries = append(s.entries[1:], s.entries[0])
	if err := s.merge(); err != nil {
		return err
	}
	s.given[folder] = giver{s.index, true}
	for _, name := range strays {
		if _, err := s.top.Lstat(name); err == nil && s.byName[strings.TrimPrefix(name, folder+"/")] == nil {
			s.notes.strays = append(s.notes.strays, s.show(name))
		}
	}
	return nil
}

// removeUnmarkedStreams deals with a result from a version that marked nothing. Its streams
// are known by having been written in quick succession. Its other files cannot be told from the user's.
func (s *staging) removeUnmarkedStreams(folder string) error {
	names := [...]string{path.Join(folder, stdoutName), path.Join(folder, stderrName)}
	var written [len(names)]time.Time
	for i, name := range names {
		info, err := s.top.Lstat(name)
		if _, marked := s.marks.of(name); err != nil || marked || !info.Mode().IsRegular() {
			return nil
		}
		written[i] = info.ModTime()
	}
	if gap := written[1].Sub(written[0]); gap < 0 || gap > time.Second {
		return nil
	}
	s.notes.say(replaced, "replacing the stdout and stderr of an earlier job in %s", s.dir)
	return errors.Join(s.top.Remove(names[0]), s.top.Remove(names[1]))
}

// retire removes what Orthant delivered below a folder and nobody has changed, and lists the rest.
func (s *staging) retire(folder string) (strays []string, err error) {
	names, err := namesIn(s.top, folder)
	if err != nil {
		return nil, err
	}
	slices.Sort(names)
	for _, name := range names {
		name = path.Join(folder, name)
		found, err := s.examine(name)
		if err != nil {
			return nil, err
		}
		var inside []string
		if found.IsDir() {
			if inside, err = s.retireBelow(name, found); Exhausted(err) {
				return nil, err
			}
		}
		switch {
		case len(inside) > 0:
			strays = append(strays, inside...)
		case !found.intact || s.remove(name, found) != nil:
			strays = append(strays, name)
		}
	}
	return strays, nil
}

func (s *staging) retireBelow(name string, found occupant) ([]string, error) {
	if found.marked && found.Mode()&0o200 == 0 && s.top.Chmod(name, found.Mode()|0o200) == nil {
		defer func() { _ = s.top.Chmod(name, found.Mode()) }() // at worst it stays writable
	}
	return s.retire(name)
}

// An occupant is an entry that is in the receiving folder already.
type occupant struct {
	fs.FileInfo
	mark deliveryMark
	// intact means that it is marked, and as it was delivered.
	marked, intact bool
}

func (s *staging) examine(name string) (found occupant, err error) {
	if found.FileInfo, err = s.top.Lstat(name); err != nil {
		return found, err
	}
	if found.mark, found.marked = s.marks.of(name); found.marked {
		found.intact, err = s.hasContent(name, found, found.mark.content)
	}
	return found, err
}

// hasContent reports whether an entry has the content with a checksum. One that cannot be read has not.
func (s *staging) hasContent(name string, info fs.FileInfo, content uint32) (bool, error) {
	sum, err := contentChecksum(s.top, name, info)
	if Exhausted(err) {
		return false, err
	}
	return err == nil && sum == content, nil
}

func (s *staging) ranBeside(m deliveryMark) bool { return m.job != s.job && m.delivered.After(s.since) }

// remove takes away an intact entry.
func (s *staging) remove(name string, found occupant) error {
	if found.mark.job != s.job {
		s.notes.say(replaced, "replacing results of job %s in %s", found.mark.job, s.dir)
	}
	return s.top.Remove(name)
}

func (s *staging) keepAsideFor(name string, other deliveryMark) error {
	return s.keepAside(name, "."+other.job, "is from job "+other.job+", which ran at the same time")
}

// keepAside gives an entry the first free name with the suffix.
func (s *staging) keepAside(name, suffix, why string) error {
	// Most file systems allow names of 255 bytes.
	folder, base := path.Split(name)
	if len(base) > 200 {
		base = strings.ToValidUTF8(base[:200], "")
	}
	kept := folder + base + suffix
	for n := 2; ; n++ {
		if _, err := s.top.Lstat(kept); errors.Is(err, fs.ErrNotExist) && s.byName[strings.TrimPrefix(kept, s.final(".")+"/")] == nil {
			break
		} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		kept = fmt.Sprintf("%s%s.%d%s", folder, base, n, suffix)
	}
	s.notes.say(keptAside, "%s %s; keeping it as %s", s.show(name), why, s.show(kept))
	return s.top.Rename(name, kept)
}

// merge moves the staged entries in one by one. One that cannot be moved costs only what lies below it.
func (s *staging) merge() error {
	var unsealed []*staged
	defer func() { s.sealDirs(unsealed) }()
	arrived := map[string]bool{".": true}
	for _, e := range s.entries {
		if !arrived[path.Dir(e.name)] {
			continue
		}
		var ours bool
		err := s.claim(e)
		if err == nil && e.kind == dir {
			ours, err = s.mergeDir(e)
		} else if err == nil {
			err = s.mergeEntry(e)
		}
		if ours {
			unsealed = append(unsealed, e)
		}
		if arrived[e.name] = err == nil; Exhausted(err) {
			return err
		} else if err != nil {
			s.problems = append(s.problems, fmt.Errorf("cannot write %s: %w", space.Printable(s.show(s.final(e.name))), bare(err)))
		}
	}
	return nil
}

// claim refuses a path that another subtask has given, unless both gave a folder.
func (s *staging) claim(e *staged) error {
	if s.indexed {
		return nil
	}
	first, given := s.given[e.name]
	if !given {
		s.given[e.name] = giver{s.index, e.kind == dir}
	} else if first.index != s.index && (!first.isDir || e.kind != dir) {
		return fmt.Errorf("index %d and index %d both gave it, and that of %[1]d was kept; put the item in its name, or use --results", first.index, s.index)
	}
	return nil
}

// mergeDir makes a folder or uses the one that is there. It changes none of the user's.
func (s *staging) mergeDir(e *staged) (ours bool, err error) {
	name := s.final(e.name)
	found, err := s.examine(name)
	switch {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return false, err
	case found.IsDir():
		// Its mode is never widened for others: the user may have made it private.
		return found.marked && s.top.Chmod(name, found.Mode()&^(0o077&^e.Mode)|0o700) == nil, nil
	case found.Mode().Type() == fs.ModeSymlink && !found.intact && !s.indexed:
		return false, errors.New("a link stands in the folder's place, and nothing is written through one")
	default:
		if err := s.makeWay(name, found); err != nil {
			return false, err
		}
	}
	if err := s.top.Mkdir(name, e.Mode|0o700); err != nil {
		return false, err
	}
	opened, err := s.top.Open(name)
	if e.attached = err == nil && setMarkAttribute(opened, e.mark.String()) == nil; err == nil {
		opened.Close()
	}
	s.journalIfNeeded(e)
	return true, nil
}

func (s *staging) mergeEntry(e *staged) error {
	name := s.final(e.name)
	if e.kind == symlink && leaves(s.top, destination(name, e.target)) {
		s.notes.say(oddEntry, "%s was left out: it points through a link that leaves %s", s.show(name), s.dir)
		return nil
	}
	found, err := s.examine(name)
	switch {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return err
	case found.IsDir() && !s.indexed:
		return errors.New("a folder stands in its place")
	default:
		if same, err := s.isTwin(name, found, e); same || err != nil {
			return err
		}
		if err := s.makeWay(name, found); err != nil {
			return err
		}
	}
	if err = s.top.Rename(path.Join(s.name, e.name), name); errors.Is(err, syscall.EXDEV) {
		err = s.copyAcross(e, name)
	}
	if err == nil {
		s.journalIfNeeded(e)
	}
	return err
}

// copyAcross stands in for a rename into a folder on another file system, such as a mounted volume.
func (s *staging) copyAcross(e *staged, name string) error {
	m := e.member
	if m.name = name; m.kind == symlink {
		return makeLink(s.top, m)
	}
	from, err := s.top.Open(path.Join(s.name, e.name))
	if err != nil {
		return err
	}
	defer from.Close()
	m.name = path.Join(path.Dir(name), stagingPrefix+rand.Text())
	to, err := s.top.OpenFile(m.name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, m.Mode|0o200)
	if err != nil {
		return err
	}
	_, err = fill(to, from, m)
	e.attached = setMarkAttribute(to, e.mark.String()) == nil
	if err = cmp.Or(err, to.Close()); err == nil {
		seal(s.top, m)
		err = s.top.Rename(m.name, name)
	}
	if err != nil {
		_ = s.top.Remove(m.name) // what stays is hidden, and harms nothing
	}
	return err
}

// isTwin reports whether the user has this very content here already, as when an input comes back.
// The file stays the user's, and only takes the new time.
func (s *staging) isTwin(name string, found occupant, e *staged) (bool, error) {
	if found.intact || found.IsDir() || e.kind != symlink && (found.Size() != e.size || isExecutable(e.Mode) && !isExecutable(found.Mode())) {
		return false, nil
	}
	same, err := s.hasContent(name, found, e.mark.content)
	if same && e.kind != symlink {
		_ = setTime(s.top, member{name: name, Attributes: e.Attributes}) // it may belong to someone else
	}
	return same, err
}

// makeWay frees a name. Only an intact entry of this job or an earlier one is removed.
func (s *staging) makeWay(name string, found occupant) error {
	switch {
	case !found.marked:
		return s.keepAside(name, keptSuffix, "was not written by Orthant")
	case !found.intact || found.IsDir():
		return s.keepAside(name, keptSuffix, "has been changed since Orthant wrote it")
	case s.ranBeside(found.mark):
		return s.keepAsideFor(name, found.mark)
	}
	return s.remove(name, found)
}

// leaves reports whether a path leads out of root, through a link of the user's. os.Root has no exported error for
// that, but it is the only one that is no Errno.
func leaves(root *os.Root, name string) bool {
	_, err := root.Stat(name)
	_, fromSystem := errors.AsType[syscall.Errno](err)
	return err != nil && !fromSystem
}
