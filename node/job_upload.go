package node

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/orthant/orthant/node/internal/files"
	"github.com/orthant/orthant/node/internal/jobs/base"
	"github.com/orthant/orthant/node/internal/jobs/blobs"
	"github.com/orthant/orthant/node/internal/jobs/wire"
)

const (
	// uploadPatience is how long an upload that was cut is tried again without getting any further.
	uploadPatience = time.Minute
	uploadPause    = 500 * time.Millisecond
)

// send submits a draft with its inputs, and resumes their upload if it is cut.
func (c *Client) send(ctx context.Context, d *draft, job Job) (id string, err error) {
	var before, missing *wire.Digests
	var gotFurther time.Time
	for request := d.request(false); ; before = missing {
		request.UploadTry++
		err = c.ask(ctx, request, func(x *exchange, reply *wire.Reply) error {
			if reply.GetSummary() != nil {
				id = reply.GetSummary().GetId()
			}
			if reply.GetMissing() == nil {
				return nil
			}
			missing = reply.GetMissing()
			return d.upload(x, missing, job.OnUpload)
		})
		if fault, _ := errors.AsType[*wire.Fault](err); fault.GetKind() != wire.Fault_UPLOAD_CUT {
			return id, err
		}
		if before == nil && job.OnNote != nil {
			job.OnNote(err.Error() + "; trying again")
		}
		if before == nil || len(missing.GetDigests()) < len(before.GetDigests()) || arrived(missing) > arrived(before) {
			gotFurther = time.Now()
		}
		if time.Since(gotFurther) > uploadPatience || missing == nil {
			return "", err
		}
		if !base.Sleep(ctx, uploadPause) {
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
func (d *draft) upload(x *exchange, missing *wire.Digests, show func(Transfer)) error {
	answered := make(chan struct{})
	go func() {
		defer close(answered)
		x.Await()
		_ = x.Stream.SetWriteDeadline(time.Now())
	}()
	err := d.writeInputs(x.Stream, missing, show)
	if _, unreadable := errors.AsType[*base.UnreadableError](err); unreadable {
		x.Stream.Close()
		<-answered
		return invalid(err)
	}
	// Any other failure shows in the next reply.
	<-answered
	return nil
}

func (d *draft) writeInputs(to io.Writer, missing *wire.Digests, show func(Transfer)) error {
	meter := d.newMeter(missing, show)
	defer meter.end()
	if len(missing.GetOffsets()) != len(missing.GetDigests()) {
		// The peer is of the first release.
		return base.SendInputs(io.MultiWriter(to, meter), missing, d.inputs, func(digest files.Digest) (*os.File, error) { return os.Open(d.sources[digest]) })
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
			return &base.UnreadableError{Path: fmt.Sprintf("%.32x", digest), Err: errors.New("the peer asked for it, but it is no input of the job")}
		}
		file, err := d.hashes.Open(d.sources[entry.Digest])
		if err == nil {
			err = upload.Send(entry, missing.GetOffsets()[i], file)
			file.Close()
		}
		if err != nil {
			return &base.UnreadableError{Path: entry.Path, Err: err}
		}
		if upload.Broken() {
			break
		}
	}
	return upload.Close()
}

// A meter counts an upload for Job.OnUpload. What had arrived before counts as done.
type meter struct {
	Transfer
	show func(Transfer)
}

func (d *draft) newMeter(missing *wire.Digests, show func(Transfer)) *meter {
	if show == nil {
		return &meter{show: func(Transfer) {}}
	}
	sizes := map[string]int64{}
	for _, entry := range d.inputs {
		sizes[string(entry.Digest[:])] = entry.Size
	}
	m := &meter{Transfer{Done: arrived(missing)}, show}
	for _, digest := range missing.GetDigests() {
		m.Total += sizes[string(digest)]
	}
	return m
}

func (m *meter) Write(sent []byte) (int, error) {
	m.count(len(sent))
	return len(sent), nil
}

func (m *meter) count(sent int) {
	m.Done += int64(sent)
	m.show(m.Transfer)
}

func (m *meter) end() {
	if m.Done != m.Total {
		m.show(Transfer{Done: m.Done, Total: m.Done})
	}
}
