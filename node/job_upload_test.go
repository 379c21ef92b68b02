//go:build unix

package node

import (
	"bytes"
	"crypto/sha256"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/orthant/orthant/node/internal/files"
)

func TestAnUploadToAnotherPeerResumesByItselfWhenItIsCut(t *testing.T) {
	t.Parallel()
	p := startPool(t, 1)
	desk, via := p.peers[0], p.peers[1]
	job := withModel(t, script(0, "test $(wc -c < model) = 3145728"), 'a', 3*files.ChunkSize)
	job.Via, job.Keepers = via.ID(), 1
	hasAChunk := func() bool {
		parts := must(filepath.Glob(filepath.Join(p.configs[1].Dir, cacheFolder, "v1", "blobs", "*.part1")))(t)
		return len(parts) == 1 && must(os.Stat(parts[0]))(t).Size() >= files.ChunkSize
	}
	var cut, retried bool
	var resumedAt []int64
	job.OnNote = func(string) { retried = true }
	job.OnUpload = func(upload Transfer) {
		if retried {
			resumedAt = append(resumedAt, upload.Done)
		}
		if !cut && upload.Done > files.ChunkSize*3/2 {
			cut = true
			for began := time.Now(); !hasAChunk(); time.Sleep(time.Millisecond) {
				if time.Since(began) > time.Minute {
					t.Fatal("the first chunk never arrived")
				}
			}
			must(0, desk.mesh.Host().Network().ClosePeer(via.mesh.ID()))(t)
		}
	}
	if s := must(desk.Run(t.Context(), job, WaitOptions{}))(t); s.State != Done {
		t.Fatalf("got %+v", s)
	}
	if len(resumedAt) == 0 || resumedAt[0] < files.ChunkSize {
		t.Errorf("after the cut the upload stood at %v", resumedAt)
	}
	if jobs := must(desk.Jobs(t.Context()))(t); len(jobs) != 1 {
		t.Errorf("the try that was cut left a job behind: %+v", jobs)
	}
}

func TestARequestManagerReplacesItsDamagedInputWithAKeepers(t *testing.T) {
	t.Parallel()
	p := startPool(t, 0, 0)
	desk, content := p.peers[0], bytes.Repeat([]byte{'a'}, 100)
	job := withModel(t, script(0, "cat model"), 'a', len(content))
	job.Queue = true
	id := must(desk.Submit(t.Context(), job))(t)
	waitForStatus(t, desk.Client, id, keptByThree)
	copied := files.OpenCache(filepath.Join(p.configs[0].Dir, cacheFolder), 0).Path(sha256.Sum256(content))
	must(0, os.WriteFile(copied, bytes.ToUpper(content), 0o600))(t)
	p.add(t, 1, func(*Config) {})
	var printed bytes.Buffer
	if s := must(desk.Wait(t.Context(), id, WaitOptions{}))(t); s.State != Done || s.Subtasks[0].Attempts != 1 {
		t.Fatalf("got %+v", s)
	}
	if must(0, desk.Logs(t.Context(), id, LogOptions{Stdout: &printed}))(t); !bytes.Equal(printed.Bytes(), content) {
		t.Errorf("the command read %q", &printed)
	}
	wantFile(t, string(content), copied)
}
