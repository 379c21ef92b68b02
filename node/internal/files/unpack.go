package files

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
)

// UnpackProduct lays a product's files out in a folder that may already hold others. An entry
// replaces what is in its way, but folders merge. Nothing is made through a
// link, and nothing at all if the product is malformed. The product's offset does not move.
func UnpackProduct(product *os.File, folder string) error {
	body, err := productBody(product)
	if err != nil {
		return err
	}
	// One read serves a small product, where each header would cost several.
	small := buffers.Get().(*buffer)
	defer buffers.Put(small)
	if body.Size() <= int64(len(small)) {
		if _, err := io.ReadFull(body, small[:body.Size()]); err != nil {
			return err
		}
		body, product = io.NewSectionReader(bytes.NewReader(small[:]), 0, body.Size()), nil
	}
	entries, err := productEntries(body)
	if err != nil || len(entries) == 0 {
		return err
	}
	root, err := os.OpenRoot(folder)
	if err != nil {
		return err
	}
	defer root.Close()
	return unpacker{root, product}.unpack(entries)
}

// productEntries checks a product, and lists its entries under their own names, each after
// the folders above it. A hard link has the content of its file.
func productEntries(body *io.SectionReader) (entries []stored, err error) {
	check := checker{layout: tree{stdoutName: file, stderrName: file}, files: 2}
	ownNames, contents := renames{}, map[string]*io.SectionReader{}
	var end int64
	var refusal error
	err = index(body, func(s stored) bool {
		members, err := check.admit(s.member)
		if err != nil {
			refusal = fmt.Errorf("%w: %.200q %w", ErrBadResult, s.name, err)
		}
		if end, contents[s.name] = s.end(), s.content; s.kind == hardLink {
			s.content = contents[s.target]
		}
		if s.ownName != "" {
			ownNames[s.name] = s.ownName
		}
		for _, m := range members {
			if m.kind != notice {
				entries = append(entries, stored{m, s.content})
			}
		}
		return err == nil
	})
	if err = errors.Join(err, refusal); err != nil {
		return nil, err
	}
	if end+trailerSize != body.Size() {
		return nil, fmt.Errorf("%w: its trailer is out of place", ErrBadResult)
	}
	for i := range entries {
		entries[i].member = ownNames.apply(entries[i].member)
	}
	return entries, nil
}

type unpacker struct {
	root *os.Root
	// product is nil if the contents are in memory.
	product *os.File
}

func (u unpacker) unpack(entries []stored) error {
	failed := func(s stored, err error) error { return writeError(fmt.Sprintf("unpack %q", s.name), err) }
	// Links come after all else, so that nothing is made through one, even where case is ignored.
	for _, links := range [...]bool{false, true} {
		for _, s := range entries {
			if links == (s.kind == symlink) {
				if err := u.replace(s); err != nil {
					return failed(s, err)
				}
			}
		}
	}
	// A folder gets its mode and time once nothing more is made in it.
	for _, s := range slices.Backward(entries) {
		if s.kind == dir {
			if err := setModeAndTime(u.root, s.member); err != nil {
				return failed(s, err)
			}
		}
	}
	return nil
}

// replace makes an entry, and looks at what is there only if something is in the way.
func (u unpacker) replace(s stored) error {
	if err := holdable(s.name); err != nil {
		return err
	}
	failure := u.make(s)
	if !errors.Is(failure, fs.ErrExist) {
		return failure
	}
	there, err := u.root.Lstat(s.name)
	switch {
	case err != nil:
		return err
	case there.IsDir() && s.kind == dir:
		return u.root.Chmod(s.name, 0o700)
	}
	if err := u.root.RemoveAll(s.name); err != nil {
		return err
	}
	return u.make(s)
}

func (u unpacker) make(s stored) error {
	switch {
	case s.kind == dir:
		return u.root.Mkdir(s.name, 0o700)
	case s.kind == symlink:
		return makeLink(u.root, s.member)
	case s.kind == hardLink && u.root.Link(s.target, s.name) == nil:
		return nil
	}
	to, err := u.root.OpenFile(s.name, os.O_WRONLY|os.O_CREATE|os.O_EXCL|noBlock, 0o600)
	if err != nil {
		return err
	}
	if err := errors.Join(u.fill(to, s), to.Chmod(s.Mode), to.Close()); err != nil {
		return err
	}
	return setTime(u.root, s.member)
}

func (u unpacker) fill(to *os.File, s stored) error {
	_, start, size := s.content.Outer()
	var copied int64
	var w io.Writer = to
	if s.Sparse {
		if err := to.Truncate(size); err != nil {
			return err
		}
		w = &holeWriter{file: to}
	} else if u.product != nil {
		copied = copyInKernel(to, u.product, start, size)
	}
	n, err := stream(w, io.NewSectionReader(s.content, copied, size-copied))
	if err == nil && copied+n < size {
		err = fmt.Errorf("%w: %w", ErrBadResult, io.ErrUnexpectedEOF)
	}
	return err
}
