package files

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"time"
)

// A result is a tar stream: the two streams, and then what was collected.
const (
	stdoutName = "stdout"
	stderrName = "stderr"
	blockSize  = 512
	// trailerSize is the two empty blocks that end a tar stream.
	trailerSize = 2 * blockSize
)

// An Edition is what the reader of a result advertises.
type Edition uint32

// WholeTrees is the first edition with folders, links, notices and any name.
// Those before it accept only regular files with UTF-8 names.
const WholeTrees Edition = 2

// The PAX records that say what tar has no field for. Other readers ignore them.
const (
	ownNameRecord = "ORTHANT.name"
	sparseRecord  = "ORTHANT.sparse"
	// epochRecord tells a time of 0 from no time, which is written as 0 too.
	epochRecord  = "ORTHANT.epoch"
	noticeRecord = "comment"
)

var (
	epoch     = time.Unix(0, 0)
	typeflags = map[kind]byte{file: tar.TypeReg, dir: tar.TypeDir, symlink: tar.TypeSymlink, hardLink: tar.TypeLink}
)

// ErrBadResult marks a result that no honest peer would send, or one cut short.
var ErrBadResult = errors.New("bad result")

func isStream(name string) bool { return name == stdoutName || name == stderrName }

// clashes reports whether a name could be taken for a stream's, on a file system that ignores case.
func clashes(name string) bool { return isStream(strings.ToLower(name)) }

func (m member) header() *tar.Header {
	if m.kind == notice {
		return &tar.Header{Typeflag: tar.TypeXGlobalHeader, PAXRecords: map[string]string{noticeRecord: m.target}}
	}
	// Only the PAX format has times finer than a second.
	header := &tar.Header{
		Format: tar.FormatPAX, Typeflag: typeflags[m.kind], Name: m.name, Linkname: m.target,
		Mode: int64(m.Mode), ModTime: m.ModTime, PAXRecords: map[string]string{},
	}
	if m.kind == file {
		header.Size = m.size
	}
	if m.ownName != "" {
		header.PAXRecords[ownNameRecord] = m.ownName
	}
	if m.Sparse {
		header.PAXRecords[sparseRecord] = "1"
	}
	if m.ModTime.Equal(epoch) {
		header.PAXRecords[epochRecord] = "1"
	}
	return header
}

// memberOf returns an error that reads as the rest of a sentence about the header's name.
func memberOf(header *tar.Header) (member, error) {
	if header.Typeflag == tar.TypeXGlobalHeader {
		return member{kind: notice, target: header.PAXRecords[noticeRecord]}, nil
	}
	m := member{name: header.Name, size: header.Size, target: header.Linkname, ownName: header.PAXRecords[ownNameRecord]}
	for kind, typeflag := range typeflags {
		if typeflag == header.Typeflag {
			m.kind = kind
		}
	}
	m.Mode, m.Sparse = readable(fs.FileMode(header.Mode), m.kind == dir), header.PAXRecords[sparseRecord] != ""
	if !header.ModTime.Equal(epoch) || header.PAXRecords[epochRecord] != "" {
		m.ModTime = header.ModTime
	}
	for key := range header.PAXRecords {
		// A few bytes in this format can unpack to fill a disk.
		if strings.HasPrefix(key, "GNU.sparse.") {
			return m, errors.New("is a sparse file")
		}
	}
	switch {
	case m.kind == absent:
		return m, errors.New("is no file, folder or link")
	case m.kind == hardLink && isStream(m.target):
		return m, errors.New("is a hard link to a stream")
	case m.ownName != "" && (!clashes(m.ownName) || strings.Contains(m.name, "/") || isStream(m.name)):
		return m, errors.New("claims another name")
	}
	return m, nil
}

// Verify reads a result to its trailer, and refuses it if a Receiver would.
func Verify(r io.Reader) error {
	return walk(r, func(member, io.Reader) error { return nil })
}

// walk visits the members of a result, each checked before it is seen, and each after the folders above it.
func walk(r io.Reader, visit func(member, io.Reader) error) error {
	counted := &counter{Reader: r}
	archive := tar.NewReader(counted)
	for check := (checker{layout: tree{}}); ; {
		before := counted.n
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			// The tar reader takes a stream that stops between members for a whole one.
			if check.files >= 2 && counted.n-before >= trailerSize {
				return nil
			}
			err = io.ErrUnexpectedEOF
		}
		if err != nil {
			return fmt.Errorf("%w: %w", ErrBadResult, err)
		}
		var members []member
		m, err := memberOf(header)
		if err == nil {
			members, err = check.admit(m)
		}
		if err != nil {
			return fmt.Errorf("%w: %.200q %w", ErrBadResult, header.Name, err)
		}
		for _, m := range members {
			if err := visit(m, archive); err != nil {
				return err
			}
		}
		if _, err := stream(io.Discard, archive); err != nil {
			return fmt.Errorf("%w: %w", ErrBadResult, err)
		}
	}
}

// checker checks a result's members in turn: stdout and stderr come first, the limits hold, and the tree stays inside
// its folder.
type checker struct {
	layout         tree
	files, notices int
}

// admit returns the member, after any folders above it that the result has not named.
func (c *checker) admit(m member) (members []member, err error) {
	switch {
	case c.files < 2 && (m.kind != file || m.name != [...]string{stdoutName, stderrName}[c.files]):
		return nil, errors.New("stands where stdout and stderr belong")
	case m.kind == notice && c.notices < 2*MaxEntries:
		c.notices++
		return []member{m}, nil
	case m.kind == notice || m.kind != dir && c.files >= MaxEntries+2:
		return nil, fmt.Errorf("passes the limit of %d collected files", MaxEntries)
	}
	if err := c.layout.add(m); err != nil {
		return nil, err
	}
	if m.kind != dir {
		c.files++
	}
	members = append(members, m)
	for parent := path.Dir(m.name); c.layout[parent] == impliedDir; parent = path.Dir(parent) {
		c.layout[parent] = dir
		members = append(members, member{name: parent, kind: dir, Attributes: Attributes{Mode: permissions(true)}})
	}
	slices.Reverse(members)
	return members, nil
}

type counter struct {
	io.Reader
	n int64
}

func (c *counter) Read(p []byte) (int, error) {
	n, err := c.Reader.Read(p)
	c.n += int64(n)
	return n, err
}

// A stored member is one whose content can be read in any order.
type stored struct {
	member
	content *io.SectionReader
}

// end is where the next member, or the trailer, begins.
func (s stored) end() int64 {
	_, start, size := s.content.Outer()
	return (start + size + blockSize - 1) / blockSize * blockSize
}

// index visits the members of a stored result until visit returns false. It reads no content.
func index(archive *io.SectionReader, visit func(stored) bool) error {
	whole := io.NewSectionReader(archive, 0, archive.Size())
	for members := tar.NewReader(whole); ; {
		header, err := members.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		var m member
		if err == nil {
			m, err = memberOf(header)
		}
		start, _ := whole.Seek(0, io.SeekCurrent)
		if err == nil && m.size > archive.Size()-start {
			err = io.ErrUnexpectedEOF
		}
		if err != nil {
			return fmt.Errorf("%w: %w", ErrBadResult, err)
		}
		if !visit(stored{m, io.NewSectionReader(archive, start, m.size)}) {
			return nil
		}
	}
}

// OpenMember finds one file in a stored result, without reading those before
// it or moving the archive's offset. The error is fs.ErrNotExist if there is none.
func OpenMember(archive *os.File, name string) (content *io.SectionReader, err error) {
	info, err := archive.Stat()
	if err != nil {
		return nil, err
	}
	err = index(io.NewSectionReader(archive, 0, info.Size()), func(s stored) bool {
		if s.name == name {
			content = s.content
		}
		return content == nil
	})
	if err == nil && content == nil {
		err = fmt.Errorf("the result has no %q: %w", name, fs.ErrNotExist)
	}
	return content, err
}
