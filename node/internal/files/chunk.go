package files

import (
	"crypto/sha256"
	"encoding"
	"encoding/binary"
	"errors"
	"hash"
	"os"
	"sync"
)

// ChunkSize is the unit in which a blob is checked and resumed.
const ChunkSize = 1 << 20

// A Mark is the inner state of SHA-256 after some whole chunks of a blob. Comparing marks finds a
// damaged chunk in the one pass that the digest needs anyway. Only the digest proves the content.
type Mark [sha256.Size]byte

// chunksBefore is the number of a blob's last chunk, and so of its marks.
func chunksBefore(size int64) int64 { return max(size-1, 0) / ChunkSize }

// A chunkHasher hashes a blob, and notes the mark at the end of each chunk.
type chunkHasher struct {
	hash  savedHash
	size  int64
	marks []Mark
	state []byte
}

type savedHash interface {
	hash.Hash
	encoding.BinaryAppender
	encoding.BinaryUnmarshaler
}

// The standard library saves SHA-256 as this text, the state, a block of pending bytes, and the length.
const savedHashPrefix = "sha\x03"

func newChunkHasher() *chunkHasher { return &chunkHasher{hash: sha256.New().(savedHash)} }

func (m *chunkHasher) Write(p []byte) (int, error) {
	for rest := p; len(rest) > 0; {
		n := min(int64(len(rest)), ChunkSize-m.size%ChunkSize)
		m.hash.Write(rest[:n])
		if m.size, rest = m.size+n, rest[n:]; m.size%ChunkSize == 0 {
			m.state, _ = m.hash.AppendBinary(m.state[:0]) // It never fails.
			m.marks = append(m.marks, Mark(m.state[len(savedHashPrefix):]))
		}
	}
	return len(p), nil
}

func (m *chunkHasher) digest() Digest { return Digest(m.hash.Sum(nil)) }

// rewind sets the hash to its state at the start of a chunk, from the mark there.
func (m *chunkHasher) rewind(offset int64) {
	m.size, m.marks = offset, m.marks[:offset/ChunkSize]
	if m.hash.Reset(); offset > 0 {
		m.state = append(append(m.state[:0], savedHashPrefix...), m.marks[len(m.marks)-1][:]...)
		m.state = binary.BigEndian.AppendUint64(append(m.state, zeros[:sha256.BlockSize]...), uint64(offset))
		_ = m.hash.UnmarshalBinary(m.state) // Were it to fail, so would the digest.
	}
}

// markAt is the offset, in a file of marks, of the mark that precedes a chunk. The place for chunk 0 stays empty, since
// the file is also a lock, and on Windows that covers its first byte.
func markAt(chunk int64) int64 { return chunk * int64(len(Mark{})) }

// saveMarks writes a blob's marks. Callers may ignore its error, since marks that are missing are made again.
func (c *Cache) saveMarks(digest Digest, m *chunkHasher) error {
	count := chunksBefore(m.size)
	if count == 0 {
		return nil
	}
	file, err := os.OpenFile(c.blob(digest)+marksSuffix, os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	packed := make([]byte, 0, markAt(count))
	for _, mark := range m.marks[:count] {
		packed = append(packed, mark[:]...)
	}
	_, err = file.WriteAt(packed, markAt(1))
	return errors.Join(err, file.Close())
}

// loadMarks returns nil if they were not saved whole.
func (c *Cache) loadMarks(e Entry) []Mark {
	file, err := os.Open(c.blob(e.Digest) + marksSuffix)
	if err != nil {
		return nil
	}
	defer file.Close()
	marks := make([]Mark, chunksBefore(e.Size))
	packed := make([]byte, markAt(int64(len(marks))))
	if _, err := file.ReadAt(packed, markAt(1)); err != nil {
		return nil
	}
	for i := range marks {
		marks[i] = Mark(packed[markAt(int64(i)):])
	}
	return marks
}

var chunkBuffers = sync.Pool{New: func() any { return new([ChunkSize]byte) }}

// ChunkBuffer lends room for any chunk of a blob of that size.
func ChunkBuffer(size int64) (room []byte, free func()) {
	if size <= int64(len(buffer{})) {
		small := buffers.Get().(*buffer)
		return small[:], func() { buffers.Put(small) }
	}
	large := chunkBuffers.Get().(*[ChunkSize]byte)
	return large[:], func() { chunkBuffers.Put(large) }
}
