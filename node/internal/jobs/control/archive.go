package control

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"os"

	"github.com/orthant/orthant/node/internal/files"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/scheduler/job"
)

// sendInline sends a result that is kept in the record.
func (f *follower) sendInline(a job.Attempt, output *wire.InlineOutput) error {
	var archive bytes.Buffer
	if f.asked.GetArchives() {
		if err := files.PackBytes(&archive, output.GetStdout(), output.GetStderr()); err != nil {
			return err
		}
	}
	return f.sendResult(a, bytes.NewReader(output.GetStdout()), bytes.NewReader(output.GetStderr()), bytes.NewReader(archive.Bytes()))
}

// sendArchived sends a result that is kept in a file.
func (f *follower) sendArchived(a job.Attempt, archive *os.File) error {
	whole, errWhole := section(archive)
	stdout, errOut := files.OpenMember(archive, "stdout")
	stderr, errErr := files.OpenMember(archive, "stderr")
	if err := errors.Join(errWhole, errOut, errErr); err != nil {
		return err
	}
	return f.sendResult(a, stdout, stderr, whole)
}

func section(file *os.File) (*io.SectionReader, error) {
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	return io.NewSectionReader(file, 0, info.Size()), nil
}

// content is bytes in memory or in a file.
type content interface {
	io.ReaderAt
	Size() int64
}

func (f *follower) sendResult(a job.Attempt, stdout, stderr, archive content) error {
	if f.asked.GetOutput() {
		from := f.positionIn(a)
		output := func(stderr bool) func([]byte) error {
			return func(data []byte) error {
				return f.sendOutput(&wire.Output{Attempt: from.GetAttempt(), Stderr: stderr, Data: data})
			}
		}
		if err := errors.Join(inChunks(stdout, from.GetStdout(), output(false)), inChunks(stderr, from.GetStderr(), output(true))); err != nil {
			return err
		}
	}
	if !f.asked.GetArchives() {
		return nil
	}
	index, have := f.job.Spec.Index(a.Subtask), int64(0)
	if index == f.asked.GetHaveIndex() && f.asked.GetHave().Begins(io.NewSectionReader(archive, 0, archive.Size())) {
		have = f.asked.GetHave().GetSize()
	}
	if err := f.to.Reply(&wire.Reply{Kind: &wire.Reply_Archive{Archive: index}, ArchiveSize: archive.Size(), ArchiveContinues: have > 0}); err != nil {
		return err
	}
	parts := partWriter(func(part []byte) error {
		return f.to.Reply(&wire.Reply{Kind: &wire.Reply_ArchivePart{ArchivePart: part}})
	})
	if files.Edition(f.asked.GetEdition()) >= files.WholeTrees {
		return inChunks(archive, have, parts)
	}
	buffered := bufio.NewWriterSize(parts, int(min(archive.Size(), wire.ChunkSize)))
	if err := files.Downgrade(buffered, io.NewSectionReader(archive, 0, archive.Size())); err != nil {
		return err
	}
	return buffered.Flush()
}

// partWriter sends each write as one part of an archive.
type partWriter func([]byte) error

func (send partWriter) Write(part []byte) (int, error) { return len(part), send(part) }

func inChunks(from content, offset int64, emit func([]byte) error) error {
	offset = max(offset, 0)
	buffer := make([]byte, min(wire.ChunkSize, max(0, from.Size()-offset)))
	for offset < from.Size() {
		n, err := from.ReadAt(buffer, offset)
		if n == 0 {
			return err
		}
		if err := emit(buffer[:n]); err != nil {
			return err
		}
		offset += int64(n)
	}
	return nil
}
