package files

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"io"
	"os"

	"lukechampine.com/blake3"
)

// A product is an attempt's collected files as one blob: the bytes of its result that
// follow the two streams, and then a tag that names the job's submitter. So whoever has
// the result can make the same blob again, and whoever has the blob can tell whose it is.

const ownerTagSize = sha256.Size

func ownerTag(owner string) []byte {
	tag := sha256.Sum256([]byte("orthant product owner 1\x00" + owner))
	return tag[:]
}

// A Fingerprint is the same for products whose entries have the same names, kinds,
// modes, link targets and contents, whatever their times, holes and owners.
type Fingerprint = [32]byte

type fingerprinter struct{ hash *blake3.Hasher }

func newFingerprinter() *fingerprinter {
	f := &fingerprinter{blake3.New(len(Fingerprint{}), nil)}
	_, _ = f.hash.Write([]byte("orthant product fingerprint 1\x00")) // a hash takes everything
	return f
}

// add takes in an entry as it stands in a result. The caller reads a file's content through what is returned.
func (f *fingerprinter) add(m member, content io.Reader) io.Reader {
	record := binary.AppendUvarint([]byte{typeflags[m.kind]}, uint64(readable(m.Mode, m.kind == dir)))
	record = appendText(appendText(appendText(record, m.name), m.ownName), m.target)
	if m.kind == file {
		record, content = binary.AppendVarint(record, m.size), io.TeeReader(content, f.hash)
	}
	_, _ = f.hash.Write(record) // a hash takes everything
	return content
}

func (f *fingerprinter) sum() Fingerprint { return Fingerprint(f.hash.Sum(nil)) }

func appendText(record []byte, text string) []byte {
	return append(binary.AppendUvarint(record, uint64(len(text))), text...)
}

// PackProduct writes the selection as a product. It is not steady if a file changed, shrank
// or went meanwhile. As with Pack, a large file that shrinks is an error, but only once.
func (s *Selection) PackProduct(w io.Writer, owner string) (f Fingerprint, steady bool, err error) {
	out := bufio.NewWriter(w)
	p := s.newPacker(out, WholeTrees)
	p.print = newFingerprinter()
	if err := p.packSelection(); err != nil {
		return f, false, err
	}
	return p.print.sum(), !p.unsteady, finishProduct(out, owner)
}

func finishProduct(out *bufio.Writer, owner string) error {
	_, _ = out.Write(ownerTag(owner)) // Flush repeats the error
	return writeError("write the collected files", out.Flush())
}

// Stamp changes when the selected entries do. It reads no content.
func (s *Selection) Stamp() Digest {
	hash := sha256.New()
	root, err := s.open()
	if err != nil {
		return Digest{}
	}
	defer root.Close()
	for _, m := range s.members {
		record := appendText(appendText([]byte{byte(m.kind)}, m.name), m.target)
		// A folder's time also moves with entries that are not selected.
		if m.kind == file {
			if info, err := root.Lstat(m.name); err == nil {
				id, _ := sharedID(info)
				record = fmt.Append(record, info.Size(), info.ModTime().UnixNano(), info.Mode(), id.inode)
			}
		}
		hash.Write(append(record, '\n'))
	}
	return Digest(hash.Sum(nil))
}

// ProductOfResult writes the product that PackProduct made of the files in a stored
// result, byte for byte. It is empty if nothing was collected. The archive's offset does not move.
func ProductOfResult(w io.Writer, archive *os.File, owner string) (f Fingerprint, empty bool, err error) {
	info, err := archive.Stat()
	if err != nil {
		return f, false, err
	}
	whole := io.NewSectionReader(archive, 0, info.Size())
	var streamsEnd int64
	streams := 0
	err = index(whole, func(s stored) bool {
		streamsEnd = s.end()
		streams++
		return streams < 2 && s.name == stdoutName
	})
	if err == nil && streams < 2 {
		err = fmt.Errorf("%w: it does not begin with stdout and stderr", ErrBadResult)
	}
	if err != nil {
		return f, false, err
	}
	out, fingerprint := bufio.NewWriter(w), newFingerprinter()
	empty = true
	err = copyCollected(out, io.NewSectionReader(archive, streamsEnd, info.Size()-streamsEnd), func(m member, content io.Reader) error {
		if m.kind == notice || isStream(m.name) {
			return nil
		}
		empty = false
		if _, err := stream(io.Discard, fingerprint.add(m, io.LimitReader(content, m.size))); err != nil {
			return fmt.Errorf("%w: %w", ErrBadResult, err)
		}
		return nil
	})
	if err != nil {
		return f, false, err
	}
	return fingerprint.sum(), empty, finishProduct(out, owner)
}

// ResultOfProduct writes a result that has the product's files and two empty streams. The product's offset does not move.
func ResultOfProduct(w io.Writer, product *os.File) error {
	body, err := productBody(product)
	if err != nil {
		return err
	}
	out := bufio.NewWriter(w)
	_, _ = out.ReadFrom(emptyStreams()) // Flush repeats the error
	if err := copyCollected(out, body, func(member, io.Reader) error { return nil }); err != nil {
		return err
	}
	return writeError("write the result", out.Flush())
}

// copyCollected walks the part of a result that follows the streams, and copies it up to the end of its trailer.
func copyCollected(out *bufio.Writer, collected io.Reader, visit func(member, io.Reader) error) error {
	err := walk(io.MultiReader(emptyStreams(), io.TeeReader(bufio.NewReader(collected), out)), visit)
	if err != nil {
		// The walk takes a failure to write for one to read, and would blame the result.
		if failure := out.Flush(); failure != nil {
			return writeError("write the collected files", failure)
		}
	}
	return err
}

// emptyStreams reads as the start of a result whose command printed nothing.
func emptyStreams() io.Reader {
	var result bytes.Buffer
	_ = PackBytes(&result, nil, nil) // a buffer takes everything
	result.Truncate(result.Len() - trailerSize)
	return &result
}

// productBody is a product without its owner's tag.
func productBody(product *os.File) (*io.SectionReader, error) {
	info, err := product.Stat()
	if err != nil {
		return nil, err
	}
	size := info.Size() - ownerTagSize
	if size < trailerSize || size%blockSize != 0 {
		return nil, fmt.Errorf("%w: collected files cannot take %d bytes", ErrBadResult, info.Size())
	}
	return io.NewSectionReader(product, 0, size), nil
}

// OwnedBy reports whether a blob is a product of one of that submitter's jobs.
func OwnedBy(product *os.File, owner string) bool {
	body, err := productBody(product)
	if err != nil {
		return false
	}
	tag := make([]byte, ownerTagSize)
	_, err = product.ReadAt(tag, body.Size())
	return err == nil && bytes.Equal(tag, ownerTag(owner))
}
