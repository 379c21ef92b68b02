package files

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"hash"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"time"
)

// A staging is one result, unpacked into a hidden folder until it is known to be whole. Only commit touches the user's
// entries, so a result that is bad or cut short changes none of them. Every entry is made through an os.Root, so no
// name or link can lead a write out of the receiving folder.
type staging struct {
	*receivingFolder
	index int64
	began time.Time
	// top is the receiving folder, and root the hidden one, which is called name there.
	top, root *os.Root
	name      string

	entries []*staged
	byName  map[string]*staged
	links   []member
	// ownNames undoes the renaming of entries that had a stream's name.
	ownNames renames
	// writing is the file that Write adds to.
	writing *incomingFile

	// failure costs the whole result here, and each of problems costs one entry.
	failure  error
	problems []error
}

type staged struct {
	member
	mark deliveryMark
	// attached means that the entry carries its mark itself.
	attached bool
}

type incomingFile struct {
	member
	file *os.File
	to   io.Writer
	sum  hash.Hash32
	err  error
}

func newStaging(folder *receivingFolder, index int64) *staging {
	s := &staging{receivingFolder: folder, index: index, began: time.Now(), byName: map[string]*staged{}, ownNames: renames{}}
	s.failure = s.open()
	return s
}

func (s *staging) open() (err error) {
	if s.top, err = os.OpenRoot(s.dir); errors.Is(err, fs.ErrNotExist) {
		if err = os.MkdirAll(s.dir, 0o777); err == nil {
			s.top, err = os.OpenRoot(s.dir)
		}
	}
	if err != nil {
		return err
	}
	name := stagingPrefix + rand.Text()
	if err := s.top.Mkdir(name, 0o777); err != nil {
		return err
	}
	s.name = name
	s.root, err = s.top.OpenRoot(name)
	return err
}

// discard removes whatever has not been moved into place.
func (s *staging) discard() {
	if s.root != nil {
		s.root.Close()
	}
	if s.name != "" && s.top.Remove(s.name) != nil {
		_ = s.top.RemoveAll(s.name) // what stays is hidden, and harms nothing
	}
	if s.top != nil {
		s.top.Close()
	}
}

// final is the path that an entry will have below the receiving folder.
func (s *staging) final(name string) string {
	if s.indexed {
		return path.Join(folderOf(s.index), name)
	}
	return name
}

// stagings unpacks one result in several places, of which any may fail alone.
type stagings []*staging

var errNoStaging = errors.New("the result can be written nowhere")

func (all stagings) add(m member, content io.Reader) error {
	var writers []io.Writer
	for _, s := range all {
		if s.begin(m); s.writing != nil {
			writers = append(writers, s.writing)
		}
	}
	var err error
	if len(writers) > 0 {
		_, err = stream(io.MultiWriter(writers...), content)
	}
	for _, s := range all {
		s.end()
	}
	switch {
	case err != nil:
		return fmt.Errorf("%w: %w", ErrBadResult, err)
	case !slices.ContainsFunc(all, func(s *staging) bool { return s.failure == nil }):
		return errNoStaging
	}
	return nil
}

// Write keeps its error for end, so that the other stagings still get the content.
func (a *incomingFile) Write(p []byte) (int, error) {
	if a.err == nil {
		a.sum.Write(p)
		_, a.err = a.to.Write(p)
	}
	return len(p), nil
}

// begin makes a member's entry. Each is made with the sender's mode, so the user's umask applies.
func (s *staging) begin(m member) {
	if s.failure != nil || !s.indexed && isStream(m.name) {
		return
	}
	if m.ownName != "" && !s.indexed {
		s.ownNames[m.name] = m.ownName
	}
	if m.kind == symlink {
		s.links = append(s.links, m)
		return
	}
	m = s.ownNames.apply(m)
	err := s.admit(m)
	switch {
	case err != nil:
	case m.kind == dir:
		err = s.makeDir(m)
	case m.kind == hardLink:
		err = s.makeHardLink(m)
	default:
		err = s.create(m)
	}
	s.leaveOut(m, err)
}

func (s *staging) admit(m member) error {
	if parent := path.Dir(m.name); parent != "." && (s.byName[parent] == nil || s.byName[parent].kind != dir) {
		return errors.New("its folder was left out")
	}
	if isBookkeeping(path.Base(m.name)) {
		return errors.New("Orthant keeps that name for itself") //nolint:staticcheck // It begins with a name.
	}
	return holdable(m.name)
}

// leaveOut deals with an entry that this file system cannot hold, such as one of two names that differ only in case.
func (s *staging) leaveOut(m member, err error) {
	switch {
	case err == nil:
	case Exhausted(err) || s.indexed && isStream(m.name):
		s.failure = err
	default:
		s.notes.say(oddEntry, "%s was left out: %v", s.show(s.final(m.name)), bare(err))
	}
}

// keep records an entry, and attaches its mark if it is open.
func (s *staging) keep(m member, content uint32, opened *os.File) {
	entry := &staged{member: m, mark: deliveryMark{job: s.job, delivered: s.began, name: checksum(s.final(m.name)), content: content}}
	entry.attached = opened != nil && setMarkAttribute(opened, entry.mark.String()) == nil
	s.entries, s.byName[m.name] = append(s.entries, entry), entry
}

// makeDir leaves the folder open to its owner until seal.
func (s *staging) makeDir(m member) error {
	// Where case is ignored, two folders may be one.
	if err := s.root.MkdirAll(m.name, m.Mode|0o700); err != nil {
		return err
	}
	opened, err := s.root.Open(m.name)
	if err != nil {
		return err
	}
	s.keep(m, 0, opened)
	return opened.Close()
}

func (s *staging) create(m member) error {
	// Only a file that can be written can be marked.
	f, err := s.root.OpenFile(m.name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, m.Mode|0o200)
	if err != nil {
		return err
	}
	s.writing = &incomingFile{member: m, file: f, to: f, sum: newChecksum(file)}
	if m.Sparse {
		s.writing.to = &holeWriter{file: f}
	}
	return nil
}

// end finishes the file that begin made, if any.
func (s *staging) end() {
	a := s.writing
	if s.writing = nil; a == nil {
		return
	}
	if a.err == nil && a.Sparse {
		a.err = a.file.Truncate(a.size)
	}
	s.keep(a.member, a.sum.Sum32(), a.file)
	err := cmp.Or(a.err, a.file.Close())
	switch {
	case err == nil:
		seal(s.root, a.member)
	case Exhausted(err) || s.indexed && isStream(a.name):
		s.failure = err
	default:
		s.entries = s.entries[:len(s.entries)-1]
		delete(s.byName, a.name)
		s.failure = s.root.Remove(a.name)
		s.problems = append(s.problems, writeError("write "+s.show(s.final(a.name)), bare(err)))
	}
}

func (s *staging) makeHardLink(m member) error {
	first := s.byName[m.target]
	if first == nil || first.kind != file {
		return errors.New("the file that it is a hard link to was left out")
	}
	m.size, m.Attributes = first.size, first.Attributes
	if s.root.Link(m.target, m.name) == nil {
		s.keep(m, first.mark.content, nil)
		return nil
	}
	// A file system with no hard links gets a copy.
	from, err := s.root.Open(m.target)
	if err != nil {
		return err
	}
	defer from.Close()
	if err := s.create(m); err != nil {
		return err
	}
	if _, err := stream(s.writing, from); err != nil {
		s.writing.err = err
	}
	s.end()
	return nil
}

// makeLinks comes after all else, so that nothing is made through a link, even where case is ignored.
func (s *staging) makeLinks() {
	for _, m := range s.links {
		m = s.ownNames.apply(m)
		err := s.admit(m)
		if err == nil {
			err = makeLink(s.root, m)
		}
		if s.leaveOut(m, err); err == nil {
			s.keep(m, linkChecksum(m.target), nil)
		}
	}
}

// seal gives a finished file or folder its time, and takes away the write permission that only its making needed. It
// ignores errors, since some file systems keep neither, and the content matters more.
func seal(root *os.Root, m member) {
	if m.Mode&0o200 == 0 {
		if info, err := root.Lstat(m.name); err == nil {
			_ = root.Chmod(m.name, info.Mode()&^0o200)
		}
	}
	_ = setTime(root, m)
}
