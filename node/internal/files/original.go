package files

import (
	"errors"
	"hash/crc32"
	"io"
	"os"
)

// An imprint is what hashing a user's file leaves: its marks, and a cheap checksum of each chunk.
// With it the file can be sent with its marks, and be seen not to have changed, without a second pass of SHA-256.
type imprint struct {
	digest Digest
	size   int64
	marks  []Mark
	sums   []uint32
}

func imprintOf(name string) (imprint, error) {
	file, _, err := openRegular(os.OpenFile, name)
	if err != nil {
		return imprint{}, err
	}
	defer file.Close()
	// A chunk is a whole number of these.
	buffer := buffers.Get().(*buffer)
	defer buffers.Put(buffer)
	m := newChunkHasher()
	var sums []uint32
	for err == nil {
		var n int
		n, err = io.ReadFull(file, buffer[:])
		if m.size%ChunkSize == 0 {
			sums = append(sums, 0)
		}
		sums[len(sums)-1] = crc32.Update(sums[len(sums)-1], castagnoli, buffer[:n])
		_, _ = m.Write(buffer[:n])
	}
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		err = nil
	}
	return imprint{digest: m.digest(), size: m.size, marks: m.marks, sums: sums}, err
}

// An Original is a user's file that a scan has hashed.
type Original struct {
	imprint
	file *os.File
	sum  uint32
}

// Open reads a source that a scan with these hashes has listed.
func (h *Hashes) Open(source string) (*Original, error) {
	known, err := h.of(source)
	if err != nil {
		return nil, err
	}
	file, _, err := openRegular(os.OpenFile, source)
	if err != nil {
		return nil, err
	}
	return &Original{imprint: known, file: file}, nil
}

// Read is as that of a Reader, for reads that follow one another from the start of a chunk and span no two chunks.
// The one that ends a chunk fails with ErrMismatch if that has changed since the scan.
func (o *Original) Read(p []byte, offset int64) (Mark, error) {
	if _, err := o.file.ReadAt(p, offset); errors.Is(err, io.EOF) {
		return Mark{}, ErrMismatch
	} else if err != nil {
		return Mark{}, err
	}
	end := offset + int64(len(p))
	if o.sum = crc32.Update(o.sum, castagnoli, p); len(p) > 0 && (end%ChunkSize == 0 || end == o.size) {
		if o.sum != o.sums[offset/ChunkSize] {
			return Mark{}, ErrMismatch
		}
		o.sum = 0
	}
	return markEnding(o.marks, end), nil
}

// Close frees the file.
func (o *Original) Close() { o.file.Close() }
