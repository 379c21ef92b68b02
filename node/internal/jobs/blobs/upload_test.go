package blobs

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/orthant/orthant/node/internal/files"
)

// A scanned file is ready to upload.
type scanned struct {
	blob
	name   string
	hashes files.Hashes
}

func scan(t *testing.T, b blob) *scanned {
	s := &scanned{blob: b, name: filepath.Join(t.TempDir(), "file")}
	must(t, os.WriteFile(s.name, b.content, 0o600))
	_, err := files.Scan([]string{s.name}, files.ScanOptions{Hashes: &s.hashes})
	must(t, err)
	return s
}

func (s *scanned) upload(t *testing.T, offset int64) ([]byte, error) {
	file, err := s.hashes.Open(s.name)
	must(t, err)
	defer file.Close()
	var sent bytes.Buffer
	upload := NewUploader(&sent, true, func(int) {})
	err = errors.Join(upload.Send(s.Entry, offset, file), upload.Close())
	return sent.Bytes(), err
}

func (p *testPeer) receive(upload []byte, b blob, offset int64, fromOwner bool) error {
	return ReceiveUpload(bytes.NewReader(upload), p.cache, []files.Entry{b.Entry}, []int64{offset}, fromOwner)
}

func TestAnUploadIsResumedAndLeavesMarksThatOthersAccept(t *testing.T) {
	file := scan(t, large())
	whole, err := file.upload(t, 0)
	must(t, err)
	for _, fromOwner := range []bool{false, true} {
		leader, p := newLeader(t), newPeer(t)
		if err := leader.receive(whole[:chunk+5000], large(), 0, fromOwner); !errors.Is(err, io.ErrUnexpectedEOF) {
			t.Fatalf("got %v", err)
		}
		offset := leader.cache.Arrived(large().Entry)
		rest, err := file.upload(t, offset)
		if must(t, err); len(rest) > len(whole)-chunk {
			t.Errorf("%d of %d bytes were sent again", len(rest), len(whole))
		}
		must(t, leader.receive(rest, large(), offset, fromOwner))
		leader.holds(large())
		must(t, p.Fetch(t.Context(), p.want(leader, large())))
		leader.sentAtMost(large().Size)
	}
}

func TestOnlyTheOwnerIsBelieved(t *testing.T) {
	sent, err := scan(t, large()).upload(t, 0)
	must(t, err)
	sent[100]++
	if err := newPeer(t).receive(sent, large(), 0, false); !errors.Is(err, files.ErrMismatch) {
		t.Errorf("got %v", err)
	}
}

func TestTheOwnerDoesNotBuildOnAnothersFalseChunks(t *testing.T) {
	p, forged := newPeer(t), noise(1, chunk)
	arrival, err := p.cache.Begin(large().Entry)
	must(t, err)
	must(t, arrival.Append(0, forged.content, nil))
	defer arrival.Close()
	sent, err := scan(t, large()).upload(t, 0)
	must(t, err)
	if err := p.receive(sent, large(), 0, true); !errors.Is(err, files.ErrGap) {
		t.Errorf("got %v", err)
	}
	must(t, p.receive(sent, large(), 0, true))
	p.holds(large())
}

func TestAFileThatChangedSinceTheScanIsNotSent(t *testing.T) {
	file := scan(t, large())
	for _, change := range []func(){func() { spoil(t, file.name, chunk+7) }, func() { must(t, os.Truncate(file.name, 10)) }} {
		change()
		if _, err := file.upload(t, 0); !errors.Is(err, files.ErrMismatch) {
			t.Errorf("got %v", err)
		}
	}
}

func TestAnUploadIsCompressedWhereThatPaysAndSurvivesARelay(t *testing.T) {
	var table bytes.Buffer
	for i := 0; table.Len() < 3*maxBody; i++ {
		fmt.Fprintf(&table, "sample%d,%d,control\n", i, i*i%1000)
	}
	random := noise(1, maxBody).content
	b := newBlob(slices.Concat(random, table.Bytes()))
	sent, err := scan(t, b).upload(t, 0)
	if must(t, err); len(sent) > len(random)+table.Len()/2 {
		t.Errorf("%d of %d bytes were sent", len(sent), b.Size)
	}
	p, ended, unfinished := newPeer(t), false, sent[:len(sent)-headerSize]
	if RelayUpload(io.Discard, bytes.NewReader(unfinished), func() { ended = true }) == nil || ended || newPeer(t).receive(unfinished, b, 0, false) == nil {
		t.Error("an upload with no end passed for whole")
	}
	var relayed bytes.Buffer
	if must(t, RelayUpload(&relayed, bytes.NewReader(sent), func() { ended = true })); !ended {
		t.Error("the relay did not see the end")
	}
	must(t, p.receive(relayed.Bytes(), b, 0, false))
	p.holds(b)
}

func TestAStreamIsReadBackAndItsCutIsNoEnd(t *testing.T) {
	content := slices.Concat(make([]byte, maxBody+7), noise(1, 3000).content)
	var sent bytes.Buffer
	w := NewWriter(&sent, true)
	_, err := w.Write(content)
	must(t, errors.Join(err, w.Close()))
	if _, err := io.ReadAll(NewReader(bytes.NewReader(sent.Bytes()[:sent.Len()-headerSize]))); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("got %v", err)
	}
	if got, err := io.ReadAll(NewReader(&sent)); err != nil || !bytes.Equal(got, content) {
		t.Errorf("got %d other bytes: %v", len(got), err)
	}
}
