package follow

import (
	"fmt"
	"io"
	"iter"

	"github.com/orthant/orthant/node/internal/files"
	"github.com/orthant/orthant/node/internal/jobs/wire"
)

var errCutShort = fmt.Errorf("%w: it was cut short", files.ErrBadResult)

// A download unpacks one result as its parts are handed to it, from any number of streams.
// The unpacking is a coroutine, which is suspended whenever it has used up a part.
type download struct {
	index, size int64
	have        *wire.Prefix
	unread      []byte
	// pause is called by the coroutine, and the next two by its owner.
	pause  func(struct{}) bool
	resume func() (struct{}, bool)
	stop   func()
	// ended is set once the unpacking has returned err.
	ended bool
	err   error
}

func newDownload(index, size int64, unpack func(io.Reader) error) *download {
	d := &download{index: index, size: size, have: &wire.Prefix{}}
	d.resume, d.stop = iter.Pull(func(pause func(struct{}) bool) {
		d.pause = pause
		d.err, d.ended = unpack(d), true
	})
	return d
}

func (d *download) Read(buffer []byte) (int, error) {
	for len(d.unread) == 0 {
		if !d.pause(struct{}{}) {
			return 0, errCutShort
		}
	}
	n := copy(buffer, d.unread)
	d.unread = d.unread[n:]
	return n, nil
}

// prefix is what a new stream need not send again.
func (d *download) prefix() (index int64, have *wire.Prefix) {
	if d == nil {
		return 0, nil
	}
	return d.index, d.have
}

// beginDownload takes the announcement of an archive.
func (f *follower) beginDownload(reply *wire.Reply) {
	index, d := reply.GetArchive(), f.delivery.download
	if f.Results == "" && f.Into == "" || d != nil && d.index == index && reply.GetArchiveContinues() {
		return
	}
	f.dropDownload()
	f.delivery.download = newDownload(index, reply.GetArchiveSize(), func(archive io.Reader) error {
		return f.receiver().Receive(f.summary.GetId(), index, archive)
	})
}

// unpack passes over the parts of a result that has been refused.
func (f *follower) unpack(part []byte) error {
	d := f.delivery.download
	if d == nil {
		return nil
	}
	if _, _ = d.have.Write(part); d.ended {
		return nil
	}
	d.unread = part
	d.resume()
	f.showDownload(d)
	if files.Exhausted(d.err) {
		f.dropDownload()
		return noRoomError{d.err}
	}
	if d.ended {
		f.delivery.pause = 0
		f.noteProblem(d.index, d.err)
	}
	return nil
}

func (f *follower) showDownload(d *download) {
	if d.ended {
		d.size = d.have.Size
	}
	if f.OnDownload != nil {
		f.OnDownload(d.have.Size, d.size)
	}
}

func (f *follower) noteProblem(index int64, err error) {
	if err != nil {
		f.delivery.problems = append(f.delivery.problems, fmt.Errorf("the result of index %d, which job %s still has: %w", index, f.summary.GetId(), err))
	}
}

// endDownload takes the status of a subtask, after which no more of its archive comes.
func (f *follower) endDownload(index int64) {
	if d := f.delivery.download; d != nil && d.index == index {
		if !d.ended {
			f.noteProblem(index, errCutShort)
		}
		f.dropDownload()
	}
}

// dropDownload removes what has been unpacked of a result that is not whole.
func (f *follower) dropDownload() {
	if d := f.delivery.download; d != nil && !d.ended {
		d.stop()
		f.showDownload(d)
	}
	f.delivery.download = nil
}
