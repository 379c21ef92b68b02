package servicenode

import (
	"bufio"
	"context"
	"errors"
	"io"
	"os"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/orthant/orthant/node/internal/jobs/blobs"
	"github.com/orthant/orthant/node/internal/jobs/tier"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/node/internal/mesh"
	"github.com/orthant/orthant/node/internal/routine"
	"github.com/orthant/orthant/scheduler/job"
)

// serveFiles moves a job's files, for its request manager alone. Any keeper may say that it has given this node up.
func (sn *Service) serveFiles(from peer.ID, s mesh.Stream) {
	request := &wire.FileRequest{}
	if sn.peer.Mesh.ReceiveOpening(s, request, wire.MaxSmallMessage, wire.OpenTimeout) != nil {
		return
	}
	named := request.GetPull()
	if named == nil {
		named = request.GetTail().GetFrom().GetAttempt()
	}
	sn.mu.Lock()
	t := sn.jobs[job.Key(request.GetJobHash())]
	if notice := request.GetGivenUp(); notice != nil {
		sn.mu.Unlock()
		if t == nil || sn.givenUp(t, from, notice) == nil {
			_ = mesh.Send(wire.Transfer(s), &wire.Nothing{})
		}
		return
	}
	if t == nil || t.leader != from {
		sn.mu.Unlock()
		return
	}
	run, wanted := t.attempts[named.Unpack()], t.inputs[int(request.GetSupply())]
	sn.mu.Unlock()
	defer context.AfterFunc(t.ctx, func() { s.Close() })()

	var err error
	switch request.GetKind().(type) {
	case *wire.FileRequest_Supply:
		wanted.handOver(s)
	case *wire.FileRequest_Pull:
		if err = sendArchive(s, request, func(to io.Writer) error { return run.pack(to, request.GetEdition()) }); err == nil {
			sn.update(func() { sn.pulled(t, run) })
		}
	case *wire.FileRequest_Saving:
		err = sendArchive(s, request, func(to io.Writer) error { return sn.packCheckpoint(to, t, request.GetSaving().GetProduct()) })
	case *wire.FileRequest_Tail:
		err = run.tail(t.ctx, s, request.GetTail())
	}
	if err != nil {
		sn.peer.Log.Debug("sending output failed", "job", t.ID, "error", err)
	}
}

// sendArchive answers a pull with what its caller lacks of the archive that pack writes. Pack may be called twice.
func sendArchive(s mesh.Stream, request *wire.FileRequest, pack func(io.Writer) error) error {
	tier.CloseWithReader(s)
	send := func(to io.Writer) error {
		return request.GetHave().SendAfter(to, func(to io.Writer) error {
			buffered := bufio.NewWriterSize(to, wire.ChunkSize)
			if err := pack(buffered); err != nil {
				return err
			}
			return buffered.Flush()
		})
	}
	stream := wire.Transfer(s)
	if !request.GetCompress() {
		return send(stream)
	}
	if _, err := stream.Write([]byte{wire.MarkFramed}); err != nil {
		return err
	}
	frames := blobs.NewWriter(stream, true)
	if err := send(frames); err != nil {
		return err
	}
	// A receiver hangs up at the archive's trailer, so it may not wait for this.
	_ = frames.Close()
	return nil
}

var errNotHeld = errors.New("no such attempt")

func (run *attempt) pack(to io.Writer, edition uint32) error {
	if run == nil {
		return errNotHeld
	}
	run.files.RLock()
	defer run.files.RUnlock()
	if run.workspace == nil || !run.exited {
		return errNotHeld
	}
	return run.collected.pack(to, run.workspace, edition)
}

// tail sends output as it grows. It stops when the command exits, since the result has the rest.
func (run *attempt) tail(ctx context.Context, s mesh.Stream, request *wire.Tail) error {
	if run == nil {
		return errNotHeld
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		// The reader says nothing more, so a read ends only when it has gone.
		_, _ = s.Read(make([]byte, 1))
		cancel()
		s.Close() // Nothing else ends a write that waits for the reader.
	}()
	position, buffer := request.GetFrom(), make([]byte, wire.ChunkSize)
	for {
		sent := false
		for _, stderr := range [...]bool{false, true} {
			n, exited, err := run.readOutput(buffer, position, stderr)
			if err != nil || exited {
				return err
			}
			if n == 0 {
				continue
			}
			output := &wire.Output{Attempt: position.GetAttempt(), Stderr: stderr, Data: buffer[:n]}
			if err := mesh.Send(s, output); err != nil {
				return err
			}
			position.Advance(output)
			sent = true
		}
		if !sent && (!request.GetFollow() || !routine.Sleep(ctx, 2*wire.Linger)) {
			return nil
		}
	}
}

func (run *attempt) readOutput(buffer []byte, at *wire.Position, stderr bool) (n int, exited bool, err error) {
	run.files.RLock()
	defer run.files.RUnlock()
	if run.exited || run.workspace == nil {
		return 0, run.exited, nil
	}
	path, offset := run.workspace.StdoutPath(), at.GetStdout()
	if stderr {
		path, offset = run.workspace.StderrPath(), at.GetStderr()
	}
	file, err := os.Open(path)
	if err != nil {
		return 0, false, err
	}
	defer file.Close()
	if n, err = file.ReadAt(buffer, offset); errors.Is(err, io.EOF) {
		err = nil
	}
	return n, false, err
}
