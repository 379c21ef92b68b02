package tier

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/orthant/orthant/node/internal/files"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/node/internal/mesh"
)

// DigestsOf asks for the contents of entries.
func DigestsOf(entries []files.Entry) *wire.Digests {
	asked := &wire.Digests{}
	for _, entry := range entries {
		asked.Digests = append(asked.Digests, entry.Digest[:])
	}
	return asked
}

// SendInputs writes the contents that were asked for, end to end, as the first release wants them. It sends nothing that is not among the entries.
func SendInputs(to io.Writer, asked *wire.Digests, entries []files.Entry, open func(files.Digest) (*os.File, error)) error {
	byDigest := map[string]files.Entry{}
	for _, entry := range entries {
		if !entry.Dir {
			byDigest[string(entry.Digest[:])] = entry
		}
	}
	buffered := bufio.NewWriterSize(to, wire.ChunkSize)
	for _, digest := range asked.GetDigests() {
		entry, listed := byDigest[string(digest)]
		if !listed {
			return errors.New("the peer asked for a file that is no input of the job")
		}
		if err := sendInput(buffered, entry, open); err != nil {
			return err
		}
	}
	return buffered.Flush()
}

// UnreadableError names an input that has gone, or shrunk, since it was hashed.
type UnreadableError struct {
	Path string
	Err  error
}

func (e *UnreadableError) Error() string { return fmt.Sprintf("input %s: %v", e.Path, e.Err) }
func (e *UnreadableError) Unwrap() error { return e.Err }

func sendInput(to *bufio.Writer, entry files.Entry, open func(files.Digest) (*os.File, error)) error {
	file, err := open(entry.Digest)
	if err != nil {
		return &UnreadableError{Path: entry.Path, Err: err}
	}
	defer file.Close()
	if _, err = io.CopyN(to, file, entry.Size); err == nil {
		return nil
	}
	// The buffer remembers a failed write, so any other failure was the read's.
	if unsent := to.Flush(); unsent != nil {
		return unsent
	}
	if errors.Is(err, io.EOF) {
		err = files.ErrMismatch
	}
	return &UnreadableError{Path: entry.Path, Err: err}
}

// ReceiveInputs stores the whole contents that SendInputs writes, and returns how many it stored.
func ReceiveInputs(from mesh.Stream, cache *files.Cache, entries []files.Entry) (stored int, err error) {
	content := bufio.NewReader(wire.Transfer(from))
	for i, entry := range entries {
		if err := cache.Put(entry.Digest, entry.Size, content); err != nil {
			return i, fmt.Errorf("input %s: %w", entry.Path, err)
		}
	}
	return len(entries), nil
}
