package draft

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/orthant/orthant/node/internal/files"
	"github.com/orthant/orthant/node/internal/jobs/blobs"
	"github.com/orthant/orthant/node/internal/jobs/tier"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/node/internal/routine"
	"github.com/orthant/orthant/node/internal/rpc"
)

const (
	// uploadPatience is how long an upload that was cut is tried again without getting any further.
	uploadPatience = time.Minute
	uploadPause    = 500 * time.Millisecond
)

// Send submits the job with its inputs, and resumes their upload if it is cut.
// note and show may be nil.
func (d *Draft) Send(ctx context.Context, ask wire.Asker, note func(string), show func(done, total int64)) (id string, err error) {
	var before, missing *wire.Digests
	var gotFurther time.Time
	for request := d.Request(false); ; before = missing {
		request.UploadTry++
		err = ask(ctx, request, func(x *wire.Exchange, reply *wire.Reply) error {
			if reply.GetSummary() != nil {
				id = reply.GetSummary().GetId()
			}
			if reply.GetMissing() == nil {
				return nil
			}
			missing = reply.GetMissing()
			return d.upload(x, missing, show)
		})
		if fault, _ := errors.AsType[*wire.Fault](err); fault.GetKind() != wire.Fault_UPLOAD_CUT {
			return id, err
		}
		if before == nil && note != nil {
			note(err.Error() + "; trying again")
		}
		if before == nil || len(missing.GetDigests()) < len(before.GetDigests()) || arrived(missing) > arrived(before) {
			gotFurther = time.Now()
		}
		if time.Since(gotFurther) > uploadPatience || missing == nil {
			return "", err
		}
		if !routine.Sleep(ctx, uploadPause) {
			return "", ctx.Err()
		}
	}
}

// arrived is how many bytes the peer has of the inputs that it asks for.
func arrived(missing *wire.Digests) (bytes int64) {
	for _, offset := range missing.GetOffsets() {
		bytes += offset
	}
	return bytes
}

// upload sends inputs while listening, since a peer whose disk fills says so and stops reading.
func (d *Draft) upload(x *wire.Exchange, missing *wire.Digests, show func(done, total int64)) error {
	answered := make(chan struct{})
	go func() {
		defer close(answered)
		x.Await()
		_ = x.Stream.SetWriteDeadline(time.Now())
	}()
	err := d.writeInputs(x.Stream, missing, show)
	if _, unreadable := errors.AsType[*tier.UnreadableError](err); unreadable {
		x.Stream.Close()
		<-answered
		return rpc.Invalid(err)
	}
	// Any other failure shows in the next reply.
	<-answered
	return nil
}

func (d *Draft) writeInputs(to io.Writer, missing *wire.Digests, show func(done, total int64)) error {
	meter := d.newMeter(missing, show)
	defer meter.end()
	if len(missing.GetOffsets()) != len(missing.GetDigests()) {
		// The peer is of the first release.
		return tier.SendInputs(io.MultiWriter(to, meter), missing, d.inputs, func(digest files.Digest) (*os.File, error) { return os.Open(d.sources[digest]) })
	}
	inputs := map[string]files.Entry{}
	for _, entry := range files.Distinct(d.inputs) {
		inputs[string(entry.Digest[:])] = entry
	}
	// Only an upload to another peer leaves this machine.
	upload := blobs.NewUploader(to, d.via != "", meter.count)
	for i, digest := range missing.GetDigests() {
		entry, listed := inputs[string(digest)]
		if !listed {
			return &tier.UnreadableError{Path: fmt.Sprintf("%.32x", digest), Err: errors.New("the peer asked for it, but it is no input of the job")}
		}
		file, err := d.hashes.Open(d.sources[entry.Digest])
		if err == nil {
			err = upload.Send(entry, missing.GetOffsets()[i], file)
			file.Close()
		}
		if err != nil {
			return &tier.UnreadableError{Path: entry.Path, Err: err}
		}
		if upload.Broken() {
			break
		}
	}
	return upload.Close()
}

// A meter counts an upload. What had arrived before counts as done.
type meter struct {
	done, total int64
	show        func(done, total int64)
}

func (d *Draft) newMeter(missing *wire.Digests, show func(done, total int64)) *meter {
	if show == nil {
		return &meter{show: func(_, _ int64) {}}
	}
	sizes := map[string]int64{}
	for _, entry := range d.inputs {
		sizes[string(entry.Digest[:])] = entry.Size
	}
	m := &meter{done: arrived(missing), show: show}
	for _, digest := range missing.GetDigests() {
		m.total += sizes[string(digest)]
	}
	return m
}

func (m *meter) Write(sent []byte) (int, error) {
	m.count(len(sent))
	return len(sent), nil
}

func (m *meter) count(sent int) {
	m.done += int64(sent)
	m.show(m.done, m.total)
}

func (m *meter) end() {
	if m.done != m.total {
		m.show(m.done, m.done)
	}
}
