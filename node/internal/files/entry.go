// Package files moves a job's files: inputs by digest through a cache of
// bounded size, and each subtask's result as one tar stream. Everything
// streams, and nothing that a peer sends can write or point outside its folder.
package files

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"path/filepath"
	"strings"
	"time"
)

const (
	// MaxEntries bounds the files and folders among a job's inputs, and the
	// files collected from one subtask.
	MaxEntries = 100_000
	// MaxPath bounds the bytes in the path of an input or a collected file, and in a link's target.
	MaxPath = 1024
	// maxSize is beyond any disk, and keeps the sum of MaxEntries sizes in range.
	maxSize = 1 << 46
)

// Digest is the SHA-256 of a file's content.
type Digest = [sha256.Size]byte

// An Entry is one file, folder or symbolic link among a job's inputs.
type Entry struct {
	Path       string // relative to the work folder, with slashes
	Digest     Digest
	Size       int64
	Executable bool
	Dir        bool
	// Link is the target of a symbolic link.
	Link string
	// SameAs is the path of an earlier entry, of which this file is a hard link.
	SameAs string
	Attributes
}

// HasContent reports whether the entry's digest names content to be moved.
func (e Entry) HasContent() bool { return !e.Dir && e.Link == "" }

func (e Entry) member() member {
	m := member{name: e.Path, kind: file, size: e.Size, Attributes: e.Attributes}
	switch {
	case e.Dir:
		m.kind = dir
	case e.Link != "":
		m.kind, m.target = symlink, e.Link
	case e.SameAs != "":
		m.kind, m.target = hardLink, e.SameAs
	}
	// Executable is signed by the submitter and the mode is not, so Executable wins.
	if m.Mode == 0 || !e.Dir && isExecutable(m.Mode) != e.Executable {
		m.Mode = permissions(e.Executable || e.Dir)
	}
	return m
}

// Attributes are what travels of an entry besides its name and content. A zero field is not known.
type Attributes struct {
	// Mode has permission bits only: never setuid, setgid or sticky.
	Mode    fs.FileMode
	ModTime time.Time
	// Sparse means that the file has holes, so its runs of zeros should take no room.
	Sparse bool
}

func attributesOf(info fs.FileInfo) Attributes {
	return Attributes{Mode: readable(info.Mode(), info.IsDir()), ModTime: info.ModTime(), Sparse: info.Mode().IsRegular() && hasHoles(info)}
}

// readable keeps the permission bits, and lets the owner read: the sender could, and the copy has a new owner.
func readable(mode fs.FileMode, isDir bool) fs.FileMode {
	if isDir {
		return mode.Perm() | 0o500
	}
	return mode.Perm() | 0o400
}

// permissions is the mode of an entry of which all that is known is whether it can be run.
func permissions(executable bool) fs.FileMode {
	if executable {
		return 0o755
	}
	return 0o644
}

func isExecutable(mode fs.FileMode) bool { return mode&0o111 != 0 }

// An Omission names an entry that was left out.
type Omission struct {
	Path string
	Why  string // reads as the rest of a sentence about Path
}

// String is valid UTF-8 and safe to print, whatever the path holds.
func (o Omission) String() string { return fmt.Sprintf("%.200q %s", o.Path, o.Why) }

// unreadable says why an entry cannot be read, without repeating its path.
func unreadable(err error) string { return "cannot be read: " + bare(err).Error() }

// bare strips the operations and paths from a system call's error.
func bare(err error) error {
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return err
}

// special says what an entry is that is no file, folder or link.
func special(mode fs.FileMode) string {
	switch {
	case mode&fs.ModeNamedPipe != 0:
		return "is a named pipe"
	case mode&fs.ModeSocket != 0:
		return "is a socket"
	case mode&fs.ModeDevice != 0:
		return "is a device"
	}
	return "is not a regular file"
}

// CheckEntries refuses a list that could not be laid out inside a work folder.
func CheckEntries(entries []Entry) error {
	if len(entries) > MaxEntries {
		return errTooManyInputs
	}
	layout := tree{}
	sizes := make(map[Digest]int64, len(entries))
	for _, e := range entries {
		if e.Dir && e.Link != "" || !e.HasContent() && e.SameAs != "" {
			return fmt.Errorf("input %.200q is of two kinds at once", e.Path)
		}
		if err := layout.add(e.member()); err != nil {
			return fmt.Errorf("input %.200q %w", e.Path, err)
		}
		if !e.HasContent() {
			continue
		}
		if size, seen := sizes[e.Digest]; e.Size < 0 || e.Size > maxSize || seen && size != e.Size {
			return fmt.Errorf("input %.200q has the impossible size %d", e.Path, e.Size)
		}
		sizes[e.Digest] = e.Size
	}
	return nil
}

var errTooManyInputs = fmt.Errorf("the inputs hold more than the limit of %d files and folders; exclude some, or send them as one archive", MaxEntries)

// A member is an entry of a tree that is being moved, in either direction.
type member struct {
	name string
	kind kind
	size int64
	// target is what a symbolic link says, or the name of the file that a hard link shares.
	target string
	// ownName is set on a collected entry that had to give its name up to a stream.
	ownName string
	Attributes
}

type kind uint8

const (
	absent kind = iota
	impliedDir
	dir
	file
	symlink
	hardLink
	// notice is no entry. It carries, as its target, a sentence for whoever unpacks a result.
	notice
)

// tree checks that members can exist together below one folder, and stay below it. CheckEntries applies it to inputs,
// and checker to results and products. It allows no absolute path and no "..", nothing below a file or a link, only
// links that are confined, and hard links only to earlier files. The proof at confined rests on the rule that nothing
// lies below a link.
type tree map[string]kind

var errLongPath = fmt.Errorf("has a path longer than the limit of %d bytes", MaxPath)

// add returns an error that reads as the rest of a sentence about the member.
func (t tree) add(m member) error {
	switch {
	case len(m.name) > MaxPath:
		return errLongPath
	case m.name == "." || !fs.ValidPath(strings.ToValidUTF8(m.name, "_")) || strings.Contains(m.name, "\x00"):
		return errors.New(`is not a plain relative path: it must have no "..", and not begin with "/"`)
	case t[m.name] != absent && (t[m.name] != impliedDir || m.kind != dir):
		return errors.New("appears twice")
	case m.kind == symlink && !confined(m.name, m.target):
		return errors.New("is a link that may lead out of its folder")
	case m.kind == hardLink && t[m.target] != file:
		return errors.New("is a hard link to no earlier file")
	}
	for parent := path.Dir(m.name); parent != "."; parent = path.Dir(parent) {
		if t[parent] > dir {
			return fmt.Errorf("lies below %.200q, which is a file or a link", parent)
		}
		if t[parent] != absent {
			break
		}
		t[parent] = impliedDir
	}
	if t[m.name] = m.kind; len(t) > 2*MaxEntries {
		return fmt.Errorf("passes the limit of %d files and folders", MaxEntries)
	}
	return nil
}

// holdable refuses a name that this system cannot give to a file, such as "NUL" and `a\b` on Windows.
func holdable(name string) error {
	if _, err := filepath.Localize(strings.ToValidUTF8(name, "_")); err != nil {
		return errors.New("this system has no such names")
	}
	return nil
}
