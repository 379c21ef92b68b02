package control

import (
	"bytes"
	"context"
	"crypto/rand"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/libp2p/go-libp2p/core/crypto"

	"github.com/orthant/orthant/node/internal/files"
	"github.com/orthant/orthant/node/internal/jobs/blobs"
	"github.com/orthant/orthant/node/internal/jobs/spec"
	"github.com/orthant/orthant/node/internal/jobs/tier"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/node/internal/mesh"
	"github.com/orthant/orthant/node/internal/mesh/meshtest"
	"github.com/orthant/orthant/overlay"
)

// An uploadBench is a peer that keeps users apart, and a job each of its owner's and a login's, with the same input of two chunks.
type uploadBench struct {
	*server
	owners, logins *spec.Job
	upload         []byte
}

func newUploadBench(t *testing.T) *uploadBench {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	name, content, hashes := filepath.Join(t.TempDir(), "input"), make([]byte, files.ChunkSize+10), &files.Hashes{}
	check(os.WriteFile(name, content, 0o600))
	inputs, err := files.Scan([]string{name}, files.ScanOptions{Hashes: hashes})
	check(err)
	file, err := hashes.Open(name)
	check(err)
	defer file.Close()
	var sent bytes.Buffer
	upload := blobs.NewUploader(&sent, false, func(int) {})
	check(upload.Send(inputs.Entries[0], 0, file))
	check(upload.Close())

	self := &tier.Peer{Mesh: meshtest.New(t), Cache: files.OpenCache(t.TempDir(), 1<<30), Apart: true}
	self.Lookup = func(context.Context, overlay.Query) (overlay.Result, error) { return overlay.Result{}, nil }
	t.Cleanup(self.Cache.Rest)
	sign := func() *spec.Job {
		key, _, _ := crypto.GenerateEd25519Key(rand.Reader)
		task := &wire.Task{Command: []string{"true"}, Inputs: []*wire.Input{spec.PackInput(inputs.Entries[0])}}
		draft := &wire.Job{Id: "0123456789ab", RequestManager: string(self.Mesh.ID()), Tasks: []*wire.Task{task}}
		check(spec.Complete(draft, nil))
		j, err := spec.Sign(key, draft, nil)
		check(err)
		return j
	}
	b := &uploadBench{owners: sign(), logins: sign(), upload: sent.Bytes()}
	self.Owner = b.owners.Submitter
	b.server = &server{config: Config{Owner: self.Owner}, peer: self}
	return b
}

// callLocally returns the first and the last reply to a call that comes as the owner's would. It sends the upload if it is asked to.
func (b *uploadBench) callLocally(t *testing.T, upload []byte, answer func(*caller) error) (first, last *wire.Reply) {
	near, far := net.Pipe()
	defer near.Close()
	defer far.Close()
	go wire.Control.Handler(t.Context(), b.peer.Mesh, func(_ context.Context, _ *wire.Request, c *caller) error { return answer(c) })(b.peer.Mesh.ID(), far)
	_ = mesh.Send(near, &wire.Request{Kind: &wire.Request_Draft{Draft: &wire.Draft{}}})
	for last.GetDone() == nil && last.GetFault() == nil {
		last = &wire.Reply{}
		if err := mesh.Receive(near, last, wire.MaxMessage); err != nil {
			t.Fatal(err)
		}
		if first == nil {
			first = last
		}
		if last.GetMissing() != nil {
			go near.Write(upload) //nolint:errcheck // the reply says how it went
		}
	}
	return first, last
}

func (b *uploadBench) submit(t *testing.T, j *spec.Job, upload []byte) (*wire.Digests, *wire.Fault) {
	first, last := b.callLocally(t, upload, func(c *caller) error {
		release, err := b.receiveInputs(j, uploader{c, 1})
		if err == nil {
			release()
		}
		return err
	})
	return first.GetMissing(), last.GetFault()
}

func TestOnlyTheUploadForTheOwnersJobIsBelieved(t *testing.T) {
	b := newUploadBench(t)
	b.upload[100]++
	if _, fault := b.submit(t, b.logins, b.upload); fault == nil || !strings.Contains(fault.Error(), "does not match") {
		t.Errorf("the login's false chunk gave %v", fault)
	}
	if _, fault := b.submit(t, b.owners, b.upload); fault != nil {
		t.Errorf("the owner's chunks were hashed again: %v", fault)
	}
}

func TestNothingThatALoginIsToldShowsWhatAnotherHasUploaded(t *testing.T) {
	b := newUploadBench(t)
	previewed := func(j *spec.Job) int64 {
		first, _ := b.callLocally(t, nil, func(c *caller) error { return b.preview(t.Context(), j, c) })
		return first.GetPreview().GetUploadBytes()
	}
	spoilt := bytes.Clone(b.upload)
	spoilt[bytes.LastIndex(spoilt, make([]byte, 10))+5]++
	if _, fault := b.submit(t, b.owners, spoilt); fault == nil {
		t.Fatal("a spoilt upload was taken whole")
	}
	if missing, _ := b.submit(t, b.logins, bytes.Repeat([]byte{0xff}, 64)); missing.GetOffsets()[0] != 0 {
		t.Errorf("after part of the owner's upload, the login is asked for %v", missing)
	}
	if missing, _ := b.submit(t, b.owners, bytes.Repeat([]byte{0xff}, 64)); missing.GetOffsets()[0] != files.ChunkSize {
		t.Errorf("the owner is asked for %v", missing)
	}
	input := b.owners.Inputs()[0]
	if err := b.peer.Cache.Put(input.Digest, input.Size, bytes.NewReader(make([]byte, input.Size))); err != nil {
		t.Fatal(err)
	}
	if owner, login := previewed(b.owners), previewed(b.logins); owner != 0 || login != input.Size {
		t.Errorf("a preview has the owner upload %d bytes, and the login %d", owner, login)
	}
	if missing, fault := b.submit(t, b.logins, b.upload); len(missing.GetDigests()) != 1 || fault != nil {
		t.Errorf("the login was asked for %v, and got %v", missing, fault)
	}
}
