package servicenode

import (
	"encoding/binary"
	"encoding/hex"
	"errors"
	"io"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/orthant/orthant/scheduler/job"
)

const (
	// recordSize holds a subtask and an attempt's number.
	recordSize = 8
	// spareRecords is how many are appended before those that the request manager has stored are cleared out.
	spareRecords = 4096
	// staleAfter is as long as a running peer would have remembered the job.
	staleAfter = 24 * time.Hour
)

// journals is the path of a folder with a journal for each job. If it is empty, none is kept.
type journals string

// openJournals removes what is stale below dir, and creates nothing.
// A journal is never synced, so it is whole only in the boot of the machine that wrote it.
func openJournals(dir, boot string) journals {
	if dir == "" || boot == "" {
		return ""
	}
	// What cannot be removed is tried again at the next start.
	boots, _ := os.ReadDir(dir)
	for _, entry := range boots {
		if entry.Name() != boot {
			_ = os.RemoveAll(filepath.Join(dir, entry.Name()))
		}
	}
	dir = filepath.Join(dir, boot)
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > staleAfter {
			_ = os.Remove(filepath.Join(dir, entry.Name()))
		}
	}
	return journals(dir)
}

func (dir journals) of(key job.Key) *journal {
	if dir == "" {
		return nil
	}
	return &journal{path: filepath.Join(string(dir), hex.EncodeToString([]byte(key)))}
}

// A journal lists the attempts that were begun of one job, so that after a crash of this process the request manager can be told
// which numbers were used. Its file must have every attempt that the request manager may not know of, or else be absent: a list
// with a gap would get a number used twice, while with no list the node answers that it is blank, and numbers are skipped. A nil
// journal keeps nothing.
type journal struct {
	path string
	// room is how many records may be appended before the file is written anew. It is 0 while there is no file to append to.
	room int
}

// read returns what an earlier process wrote, if there is any.
func (j *journal) read() (begun []job.Attempt, known bool) {
	if j == nil {
		return nil, false
	}
	data, err := os.ReadFile(j.path)
	if err != nil || len(data)%recordSize != 0 {
		return nil, false
	}
	for ; len(data) > 0; data = data[recordSize:] {
		begun = append(begun, job.Attempt{Subtask: int(binary.LittleEndian.Uint32(data)), Number: int(binary.LittleEndian.Uint32(data[4:]))})
	}
	return begun, true
}

// add must come before the attempts start. If it cannot write, it removes the file. Unstored returns the earlier attempts that the
// file must keep.
func (j *journal) add(starting []job.Attempt, unstored func() []job.Attempt) {
	if j == nil || len(starting) == 0 {
		return
	}
	if j.room >= len(starting) && j.append(starting) == nil {
		j.room -= len(starting)
	} else if all := append(unstored(), starting...); j.replace(all) == nil {
		j.room = spareRecords + len(all)
	} else {
		j.remove()
	}
}

// append keeps no descriptor, which thousands of jobs would have to share. An os.File would cost more than the write.
func (j *journal) append(attempts []job.Attempt) error {
	fd, err := syscall.Open(j.path, syscall.O_WRONLY|syscall.O_APPEND|syscall.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	data := packRecords(attempts)
	n, err := syscall.Write(fd, data)
	if err == nil && n < len(data) {
		err = io.ErrShortWrite
	}
	return errors.Join(err, syscall.Close(fd))
}

func (j *journal) replace(attempts []job.Attempt) error {
	draft := j.path + ".new"
	err := errors.Join(os.MkdirAll(filepath.Dir(draft), 0o700), os.WriteFile(draft, packRecords(attempts), 0o600))
	if err == nil {
		err = os.Rename(draft, j.path)
	}
	if err != nil {
		os.Remove(draft)
	}
	return err
}

func (j *journal) remove() {
	if j != nil {
		os.Remove(j.path)
		j.room = 0
	}
}

func packRecords(attempts []job.Attempt) (data []byte) {
	for _, a := range attempts {
		data = binary.LittleEndian.AppendUint32(data, uint32(a.Subtask))
		data = binary.LittleEndian.AppendUint32(data, uint32(a.Number))
	}
	return data
}
