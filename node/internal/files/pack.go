package files

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf8"
)

// collectedSuffix is added to a collected entry that has a stream's name.
const collectedSuffix = ".collected"

var errShrunk = errors.New("it shrank while it was being read")

// Pack writes a subtask's result: its two streams, and then the selection.
//
// A file is packed as it is at that moment, and the result has a notice of one that
// has gone or is still changing. Only a large file that shrinks while it is read
// spoils the result, since its size has been written. The next Pack leaves it out.
func (s *Selection) Pack(w io.Writer, stdoutPath, stderrPath string, edition Edition) error {
	p := s.newPacker(w, edition)
	if err := p.packStream(stdoutName, stdoutPath, ""); err != nil {
		return err
	}
	if err := p.packStream(stderrName, stderrPath, edition.omissions(s.members)); err != nil {
		return err
	}
	return p.packSelection()
}

// renames finds a free name for each entry that has a stream's.
func (s *Selection) renames() renames {
	r, taken := renames{}, map[string]bool{}
	for _, m := range s.members {
		if !strings.Contains(m.name, "/") {
			taken[m.name] = true
		}
	}
	for name := range taken {
		for other := name; clashes(name) && taken[other]; r[name] = other {
			other += collectedSuffix
		}
	}
	return r
}

type packer struct {
	*Selection
	archive *tar.Writer
	edition Edition
	root    *os.Root
	renames renames
	// shared has the first name of each file that has several.
	shared map[fileID]string
	// print, if set, takes in each collected entry.
	print *fingerprinter
	// unsteady means that some file changed or went after it was selected.
	unsteady bool
}

func (s *Selection) newPacker(w io.Writer, edition Edition) *packer {
	return &packer{Selection: s, archive: tar.NewWriter(w), edition: edition, renames: s.renames(), shared: map[fileID]string{}}
}

// packSelection writes the collected entries and the trailer.
func (p *packer) packSelection() (err error) {
	if !p.Empty() {
		if p.root, err = p.open(); err != nil {
			return err
		}
		defer p.root.Close()
	}
	for _, m := range p.members {
		if err := p.pack(m); err != nil {
			return err
		}
	}
	return writeError("write the result", p.archive.Close())
}

func (p *packer) packStream(name, source, suffix string) error {
	f, info, err := openRegular(os.OpenFile, source)
	if err != nil {
		return err
	}
	defer f.Close()
	return writeMember(p.archive, streamMember(name, info.Size()+int64(len(suffix))), io.MultiReader(io.LimitReader(f, info.Size()), strings.NewReader(suffix)))
}

func streamMember(name string, size int64) member {
	return member{name: name, kind: file, size: size, Attributes: Attributes{Mode: permissions(false)}}
}

func (p *packer) pack(m member) error {
	renamed := p.renames.apply(m)
	_, shrunk := p.shrunk.Load(m.name)
	switch {
	case !p.edition.carries(m):
		return nil
	case len(renamed.name) > MaxPath || len(renamed.target) > MaxPath:
		return p.notice(m, "was left out: it "+errLongPath.Error())
	case shrunk:
		return p.noticeChange(m, "was left out: "+errShrunk.Error())
	case m.kind == file:
		return p.packFile(m)
	}
	return p.write(m, nil)
}

func (p *packer) packFile(m member) error {
	f, info, err := openRegular(p.root.OpenFile, m.name)
	if Exhausted(err) {
		return err
	}
	if err != nil {
		return p.noticeChange(m, "was left out: it "+unreadable(err))
	}
	defer f.Close()
	m.size, m.Attributes = info.Size(), attributesOf(info)
	id, shared := sharedID(info)
	if first, seen := p.shared[id]; shared && seen && p.edition >= WholeTrees {
		m.kind, m.target = hardLink, first
		return p.write(m, nil)
	}
	// A small file is read before its size is written, so that it cannot spoil the result.
	head := buffers.Get().(*buffer)
	defer buffers.Put(head)
	n, err := io.ReadFull(f, head[:min(m.size, int64(len(head)))])
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		m.size, p.unsteady = int64(n), true
	} else if err != nil {
		return p.noticeChange(m, "was left out: it "+unreadable(err))
	}
	if err := p.write(m, io.MultiReader(bytes.NewReader(head[:n]), f)); err != nil {
		if errors.Is(err, errShrunk) {
			p.shrunk.Store(m.name, true)
		}
		return err
	}
	if shared {
		p.shared[id] = m.name
	}
	if now, err := f.Stat(); err == nil && (now.Size() != m.size || !now.ModTime().Equal(m.ModTime)) {
		return p.noticeChange(m, "changed while it was being collected")
	}
	return nil
}

func (p *packer) write(m member, content io.Reader) error {
	if _, renamed := p.renames[m.name]; renamed {
		m.ownName = m.name
	}
	if m = p.renames.apply(m); p.print != nil {
		content = p.print.add(m, content)
	}
	return writeMember(p.archive, m, content)
}

func (p *packer) noticeChange(m member, what string) error {
	p.unsteady = true
	return p.notice(m, what)
}

func (p *packer) notice(m member, what string) error {
	if p.edition < WholeTrees {
		return nil
	}
	return writeMember(p.archive, member{kind: notice, target: Omission{m.name, what}.String()}, nil)
}

func writeMember(archive *tar.Writer, m member, content io.Reader) error {
	err := archive.WriteHeader(m.header())
	if err == nil && m.kind == file {
		var n int64
		if n, err = stream(archive, io.LimitReader(content, m.size)); err == nil && n < m.size {
			err = errShrunk
		}
	}
	if err != nil {
		return writeError(fmt.Sprintf("write %q to the result", m.name), err)
	}
	return nil
}

// PackBytes writes the result of a subtask that has no collected files.
func PackBytes(w io.Writer, stdout, stderr []byte) error {
	archive := tar.NewWriter(w)
	if err := writeMember(archive, streamMember(stdoutName, int64(len(stdout))), bytes.NewReader(stdout)); err != nil {
		return err
	}
	err := writeMember(archive, streamMember(stderrName, int64(len(stderr))), bytes.NewReader(stderr))
	return errors.Join(err, writeError("write the result", archive.Close()))
}

// carries reports whether the edition can carry a member. A hard link can always go as a copy.
func (e Edition) carries(m member) bool {
	return e >= WholeTrees || (m.kind == file || m.kind == hardLink) && utf8.ValidString(m.name)
}

// omissions names what the edition cannot carry. It is added to stderr, which is all that an older reader shows.
func (e Edition) omissions(members []member) string {
	var text strings.Builder
	for _, m := range members {
		if !e.carries(m) && m.kind != dir && m.kind != notice {
			fmt.Fprintf(&text, "orthant: %v\n", Omission{m.name, "was left out, since an older version of Orthant takes this result"})
		}
	}
	return text.String()
}

// Downgrade writes a stored result for a reader from before WholeTrees.
func Downgrade(w io.Writer, archive *io.SectionReader) error {
	const edition = WholeTrees - 1
	var members []member
	contents := map[string]*io.SectionReader{}
	err := index(archive, func(s stored) bool {
		members, contents[s.name] = append(members, s.member), s.content
		return true
	})
	if err != nil {
		return err
	}
	converted := tar.NewWriter(w)
	for _, m := range members {
		if !edition.carries(m) {
			continue
		}
		content, suffix := contents[m.name], ""
		if m.kind == hardLink {
			content = contents[m.target]
		}
		if content == nil {
			return fmt.Errorf("%w: %.200q is a hard link to no file", ErrBadResult, m.name)
		}
		if m.name == stderrName {
			suffix = edition.omissions(members)
		}
		m.kind, m.target, m.size = file, "", content.Size()+int64(len(suffix))
		if err := writeMember(converted, m, io.MultiReader(io.NewSectionReader(content, 0, content.Size()), strings.NewReader(suffix))); err != nil {
			return err
		}
	}
	return converted.Close()
}
