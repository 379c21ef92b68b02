package files

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
)

// Inputs is what Scan found.
type Inputs struct {
	Entries []Entry
	// Sources says where each digest can be read.
	Sources map[Digest]string
	// Skipped names what could not be sent. It leaves out what was excluded.
	Skipped []Omission
}

// ScanOptions says what to keep out of the inputs.
type ScanOptions struct {
	Exclude []string
	// Avoid is asked about each folder inside an input. An answer other than "" is a reason to skip it.
	Avoid func(source string) (why string)
	// CopyLinks follows every symbolic link, and gives each hard link a file of its own.
	CopyLinks bool
	// Hashes, if set, has the files that other scans have read.
	Hashes *Hashes
}

// Scan lists and hashes what is at paths. A path below the current folder keeps
// its place in the work folder; any other goes at the top under its last name.
// As in rsync, "/./" in a path marks where the part to keep begins.
//
// A link that points among the inputs stays a link. Any other is followed, as is
// one that paths name. A path that cannot be sent is an error, but an entry
// inside it is only skipped.
func Scan(paths []string, options ScanOptions) (Inputs, error) {
	s := newScanner(options)
	var err error
	if s.Exclude, err = newExclusions(s.Exclude); err != nil {
		return Inputs{}, err
	}
	given := make([]spot, len(paths))
	for i, p := range paths {
		if given[i], err = s.name(p); err != nil {
			return Inputs{}, err
		}
	}
	for _, at := range given {
		if err := s.add(at); err != nil {
			return Inputs{}, err
		}
	}
	return s.Inputs, CheckEntries(s.Entries)
}

type scanner struct {
	Inputs
	ScanOptions
	// origins has the source of each entry, by its path.
	origins map[string]string
	// named has the paths that were given, and the folders above them.
	named map[string]bool
	// places has the given paths, and the followed links that the walk is inside.
	places places
	// shared has the first entry of each file that has several names.
	shared map[fileID]Entry
}

func newScanner(options ScanOptions) *scanner {
	return &scanner{
		Inputs: Inputs{Sources: map[Digest]string{}}, ScanOptions: options,
		origins: map[string]string{}, named: map[string]bool{}, places: places{}, shared: map[fileID]Entry{},
	}
}

// A spot is an entry that the walk has reached.
type spot struct {
	source, name string
	// belowInput is its path below the given path, and belowLink below that or the last followed link.
	belowInput, belowLink string
	followed              bool
}

func (at spot) child(name string) spot {
	return spot{filepath.Join(at.source, name), path.Join(at.name, name), path.Join(at.belowInput, name), path.Join(at.belowLink, name), at.followed}
}

func (at spot) given() bool { return at.belowInput == "" }

// name decides where a given path goes in the work folder.
func (s *scanner) name(given string) (spot, error) {
	if given == "" {
		return spot{}, errors.New("an input's path is empty")
	}
	source, err := filepath.Abs(given)
	if err != nil {
		return spot{}, err
	}
	name := filepath.Base(source)
	if kept := afterMarker(filepath.ToSlash(given)); filepath.IsLocal(kept) {
		name = path.Clean(kept)
	}
	for above := name; !s.named[above]; above = path.Dir(above) {
		s.named[above] = true
	}
	if resolved, err := filepath.EvalSymlinks(source); err == nil {
		s.places[resolved] = name
	}
	return spot{source: source, name: name}, nil
}

func afterMarker(slashed string) string {
	const chunkHasher = "/./"
	if i := strings.LastIndex(slashed, chunkHasher); i >= 0 {
		return slashed[i+len(chunkHasher):]
	}
	return slashed
}

func (s *scanner) add(at spot) error {
	if s.origins[at.name] == at.source {
		return nil
	}
	info, err := os.Lstat(at.source)
	if at.name != "." && exclusions(s.Exclude).match(at, err == nil && info.IsDir()) {
		return nil
	}
	switch {
	case err != nil:
		return s.cannotRead(at, err)
	case !at.given() && isBookkeeping(info.Name()):
		return nil
	case len(at.name) > MaxPath:
		return s.skip(at, errLongPath.Error())
	case info.Mode().Type() == fs.ModeSymlink:
		return s.addLink(at, info)
	}
	return s.addResolved(at, info)
}

func (s *scanner) addResolved(at spot, info fs.FileInfo) error {
	switch {
	case info.IsDir():
		return s.addDir(at, info)
	case info.Mode().IsRegular():
		return s.addFile(at, info)
	case at.given():
		return fmt.Errorf("input %q is neither a file nor a folder; save it to a file first", at.source)
	}
	return s.skip(at, special(info.Mode()))
}

func (s *scanner) addLink(at spot, info fs.FileInfo) error {
	text, err := os.Readlink(at.source)
	if err != nil {
		return s.cannotRead(at, err)
	}
	if !s.named[at.name] && !s.CopyLinks {
		target := filepath.ToSlash(text)
		inside := !filepath.IsAbs(text) && confined(at.belowLink, target)
		if !inside {
			var to string
			to, inside = s.places.locate(at.source, text)
			target = linkTo(at.name, to)
		}
		if inside && confined(at.name, target) {
			return s.keep(at, Entry{Path: at.name, Link: target, Attributes: Attributes{ModTime: info.ModTime()}})
		}
	}
	return s.follow(at)
}

// follow puts a copy of what a link points at in its place.
func (s *scanner) follow(at spot) error {
	info, err := os.Stat(at.source)
	if err != nil && !at.given() && !Exhausted(err) {
		return s.skip(at, "is a link that leaves the inputs, and "+unreadable(err))
	}
	if err != nil {
		return s.cannotRead(at, err)
	}
	if at.belowLink, at.followed = "", true; !info.IsDir() {
		return s.addResolved(at, info)
	}
	resolved, errTarget := filepath.EvalSymlinks(at.source)
	parent, errParent := filepath.EvalSymlinks(filepath.Dir(at.source))
	if err := cmp.Or(errTarget, errParent); err != nil {
		return s.cannotRead(at, err)
	}
	if _, holdsLink := (places{resolved: "."}).nameOf(parent); holdsLink && !s.named[at.name] {
		return s.skip(at, "links back to a folder that holds it")
	}
	if _, known := s.places[resolved]; !known {
		s.places[resolved] = at.name
		defer delete(s.places, resolved)
	}
	return s.addDir(at, info)
}

func (s *scanner) addFile(at spot, info fs.FileInfo) error {
	id, shared := sharedID(info)
	// A followed link gives a copy.
	shared = shared && !at.followed && !s.CopyLinks
	if first, seen := s.shared[id]; shared && seen {
		first.Path, first.SameAs = at.name, first.Path
		return s.keep(at, first)
	}
	content, err := s.Hashes.of(at.source)
	if err != nil {
		return s.cannotRead(at, err)
	}
	entry := Entry{Path: at.name, Digest: content.digest, Size: content.size, Executable: isExecutable(info.Mode()), Attributes: attributesOf(info)}
	if s.Sources[entry.Digest] = at.source; shared {
		s.shared[id] = entry
	}
	return s.keep(at, entry)
}

func (s *scanner) addDir(at spot, info fs.FileInfo) error {
	if s.Avoid != nil && !at.given() && !s.named[at.name] {
		if why := s.Avoid(at.source); why != "" {
			return s.skip(at, why)
		}
	}
	children, err := os.ReadDir(at.source)
	if err != nil {
		return s.cannotRead(at, err)
	}
	if at.name != "." {
		if err := s.keep(at, Entry{Path: at.name, Dir: true, Attributes: attributesOf(info)}); err != nil {
			return err
		}
	}
	for _, child := range children {
		if err := s.add(at.child(child.Name())); err != nil {
			return err
		}
	}
	return nil
}

func (s *scanner) keep(at spot, entry Entry) error {
	if earlier, taken := s.origins[at.name]; taken {
		return fmt.Errorf("inputs %q and %q would both be %q in the work folder; rename one", earlier, at.source, at.name)
	}
	if len(s.Entries) == MaxEntries {
		return errTooManyInputs
	}
	s.origins[at.name], s.Entries = at.source, append(s.Entries, entry)
	return nil
}

func (s *scanner) cannotRead(at spot, err error) error {
	if at.given() || Exhausted(err) {
		return fmt.Errorf("cannot read input %q: %w", at.source, bare(err))
	}
	return s.skip(at, unreadable(err))
}

func (s *scanner) skip(at spot, why string) error {
	if at.given() {
		return fmt.Errorf("input %q %s", at.source, why)
	}
	s.Skipped = append(s.Skipped, Omission{at.name, why})
	return nil
}
