package wire

import (
	"bufio"
	"errors"
	"hash/crc32"
	"io"
	"time"
)

// A caller that has a prefix of an archive is answered with any number of markChecking, and then either markContinues
// and the rest, or the whole archive. No archive begins with a mark, so a sender before EditionBlobs is understood too.
const (
	markChecking  = 0
	markContinues = 1
)

// MarkFramed comes before all that, if the answer is in frames that may be compressed.
const MarkFramed = 2

var (
	castagnoli     = crc32.MakeTable(crc32.Castagnoli)
	errOtherPrefix = errors.New("the archive begins otherwise")
)

// Write makes the prefix longer. It never fails.
func (x *Prefix) Write(more []byte) (int, error) {
	x.Size, x.Checksum = x.Size+int64(len(more)), crc32.Update(x.Checksum, castagnoli, more)
	return len(more), nil
}

// Begins reports whether an archive starts with the prefix, which is not empty.
func (x *Prefix) Begins(archive io.Reader) bool {
	own := &Prefix{}
	_, err := io.CopyN(own, archive, x.GetSize())
	return err == nil && x.GetSize() > 0 && own.Checksum == x.Checksum
}

// SendAfter sends what follows the prefix in the archive that pack writes. If that begins otherwise, since
// its files have changed, pack is called again and all of it is sent. Nothing may buffer what is written to the receiver.
func (x *Prefix) SendAfter(receiver io.Writer, pack func(io.Writer) error) error {
	if x.GetSize() > 0 {
		rest := &skipper{to: receiver, have: x, spoke: time.Now()}
		if err := pack(rest); rest.agrees || err != nil && !errors.Is(err, errOtherPrefix) {
			return err
		}
	}
	return pack(receiver)
}

// Continues reads the start of what SendAfter sends, and reports whether only the rest of the archive follows.
func Continues(answer *bufio.Reader) (bool, error) {
	for {
		switch mark, err := answer.ReadByte(); {
		case err != nil:
			return false, err
		case mark == markContinues:
			return true, nil
		case mark != markChecking:
			return false, answer.UnreadByte()
		}
	}
}

// skipper compares the start of what is written to it with a prefix, and passes on only what follows.
type skipper struct {
	to     io.Writer
	have   *Prefix
	own    Prefix
	agrees bool
	// spoke is when the receiver last had a sign of life. It would not wait in silence while a large prefix is read.
	spoke time.Time
}

func (s *skipper) Write(data []byte) (int, error) {
	if s.agrees {
		return s.to.Write(data)
	}
	skipped, err := s.own.Write(data[:min(int64(len(data)), s.have.Size-s.own.Size)])
	switch {
	case s.own.Size == s.have.Size && s.own.Checksum != s.have.Checksum:
		err = errOtherPrefix
	case s.own.Size == s.have.Size:
		s.agrees = true
		_, err = s.to.Write(append([]byte{markContinues}, data[skipped:]...))
	case time.Since(s.spoke) >= HeartbeatEvery:
		s.spoke = time.Now()
		_, err = s.to.Write([]byte{markChecking})
	}
	return len(data), err
}
