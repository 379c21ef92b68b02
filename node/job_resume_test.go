//go:build unix

package node

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/protocol"

	"github.com/orthant/orthant/node/internal/jobs/wire"
)

const largeResult = 2 << 20

// cutStream calls cut, and ends, once it has been given so many bytes.
type cutStream struct {
	network.Stream
	left int
	sent *atomic.Int64
	cut  func(network.Stream)
}

func (c *cutStream) Write(data []byte) (int, error) {
	n, err := c.Stream.Write(data[:min(len(data), c.left)])
	c.sent.Add(int64(n))
	if c.left -= n; err == nil && n < len(data) {
		c.cut(c.Stream)
		c.Close()
		err = io.ErrClosedPipe
	}
	return n, err
}

type scriptedStream struct {
	io.Reader
	io.Writer
}

func (scriptedStream) Close() error { return nil }

// cutAnswers breaks each stream on which a peer has answered with so many bytes, and counts the bytes of all.
func cutAnswers(t testing.TB, n *Node, p protocol.ID, after int, cut func(network.Stream)) (sent *atomic.Int64) {
	// A host gives out a protocol's handler only to a stream that negotiates it.
	asking := fmt.Sprintf("\x13/multistream/1.0.0\n%c%s\n", len(p)+1, p)
	_, serve, err := n.mesh.Host().Mux().Negotiate(scriptedStream{strings.NewReader(asking), io.Discard})
	must(0, err)(t)
	sent = &atomic.Int64{}
	n.mesh.Host().SetStreamHandler(p, func(s network.Stream) { _ = serve(p, &cutStream{Stream: s, left: after, sent: sent, cut: cut}) })
	return sent
}

// largeResults returns a job whose subtasks each give a file that cannot be compressed, and the check of their delivery.
func largeResults(t testing.TB, count int64, before string) (job Job, check func(results string)) {
	content, path := make([]byte, largeResult), filepath.Join(t.TempDir(), "large")
	_, _ = rand.NewChaCha8([32]byte{}).Read(content)
	must(0, os.WriteFile(path, content, 0o600))(t)
	job = script(count, before+"cp "+path+" .")
	job.Tasks[0].Outputs = []string{"large"}
	return job, func(results string) {
		t.Helper()
		for index := range count {
			if got := must(os.ReadFile(filepath.Join(results, fmt.Sprint(index+1), "large")))(t); !bytes.Equal(got, content) {
				t.Errorf("index %d gave %d other bytes", index+1, len(got))
			}
		}
	}
}

func draftsOf(n *Node, id string) []string {
	drafts, _ := filepath.Glob(filepath.Join(n.settings.Dir, "*", id, "arriving-*"))
	return drafts
}

func wantSent(t testing.TB, sent *atomic.Int64, results float64) {
	t.Helper()
	if got := float64(sent.Load()) / largeResult; got < results || got > 1.15*results {
		t.Errorf("the bytes of %.2f results were sent, for %v", got, results)
	}
}

func TestAPullOutlastsMoreBreaksThanItHasTries(t *testing.T) {
	t.Parallel()
	p, results := startPool(t, 1), t.TempDir()
	// Each break loses what has arrived of a frame, so it comes just after one.
	sent := cutAnswers(t, p.peers[1], wire.FilesProtocol, 5*wire.ChunkSize+100, func(network.Stream) {})
	job, check := largeResults(t, 1, "")
	status := must(p.peers[0].Run(t.Context(), unkept(job), WaitOptions{Results: results}))(t)
	if check(results); status.Subtasks[0].Attempts != 1 || len(draftsOf(p.peers[0], status.ID)) > 0 {
		t.Errorf("got %+v, and drafts %v", status.Subtasks[0], draftsOf(p.peers[0], status.ID))
	}
	wantSent(t, sent, 1)
}

func TestAPullGoesOnOverANewConnection(t *testing.T) {
	t.Parallel()
	p, results := startPool(t, 1), t.TempDir()
	const cutAt = largeResult * 9 / 10
	sent := cutAnswers(t, p.peers[1], wire.FilesProtocol, cutAt, func(s network.Stream) {
		waitUntil(t, func() error {
			for _, draft := range draftsOf(p.peers[0], "*") {
				if info, err := os.Stat(draft); err == nil && info.Size() >= cutAt-2*wire.ChunkSize {
					return nil
				}
			}
			return os.ErrNotExist
		})
		s.Conn().Close()
	})
	job, check := largeResults(t, 1, "")
	must(p.peers[0].Run(t.Context(), unkept(job), WaitOptions{Results: results}))(t)
	check(results)
	wantSent(t, sent, 1)
}

func TestAPullStartsOverIfTheFilesHaveChanged(t *testing.T) {
	t.Parallel()
	p, results, place := startPool(t, 1), t.TempDir(), filepath.Join(t.TempDir(), "place")
	var once sync.Once
	cutAnswers(t, p.peers[1], wire.FilesProtocol, largeResult*2/3, func(network.Stream) {
		once.Do(func() {
			work, _ := os.ReadFile(place)
			if err := os.WriteFile(filepath.Join(strings.TrimSpace(string(work)), "large"), []byte("other"), 0o600); err != nil {
				t.Error(err)
			}
		})
	})
	job, _ := largeResults(t, 1, "pwd >"+place+"; ")
	status := must(p.peers[0].Run(t.Context(), unkept(job), WaitOptions{Results: results}))(t)
	if wantFile(t, "other", results, "1", "large"); len(draftsOf(p.peers[0], status.ID)) > 0 {
		t.Error("the first draft is still there")
	}
}

func TestKeepersGoOnWithAnArchiveWhereItsStreamBroke(t *testing.T) {
	t.Parallel()
	p := startPool(t, 1, 0)
	sent := cutAnswers(t, p.peers[0], wire.KeepProtocol, largeResult*2/3, func(network.Stream) {})
	blocked, open := gate(t)
	job, check := largeResults(t, 1, blocked+"; ")
	id := must(p.peers[0].Submit(t.Context(), job))(t)
	waitForStatus(t, p.peers[0].Client, id, keptByThree)
	open()
	for _, keeper := range p.peers[1:] {
		waitUntil(t, func() error {
			if kept, _ := filepath.Glob(filepath.Join(keeper.settings.Dir, "*", id, "*.tar")); len(kept) != 1 || len(draftsOf(keeper, id)) > 0 {
				return fmt.Errorf("a keeper has %v and %v", kept, draftsOf(keeper, id))
			}
			return nil
		})
	}
	wantSent(t, sent, 2)
	crash(p.peers[0])
	results := t.TempDir()
	must(p.peers[1].Wait(t.Context(), id, WaitOptions{Results: results}))(t)
	check(results)
}

func TestAWaitGoesOnWithAResultWhereItsStreamBroke(t *testing.T) {
	t.Parallel()
	p, results := startPool(t, 2), t.TempDir()
	job, check := largeResults(t, 2, "echo {}; ")
	id := must(p.peers[0].Run(t.Context(), unkept(job), WaitOptions{}))(t).ID
	sent := cutAnswers(t, p.peers[0], wire.ControlProtocol, largeResult*2/3, func(network.Stream) {})
	var printed bytes.Buffer
	var shown []Transfer
	must(p.peers[1].Wait(t.Context(), id, WaitOptions{Results: results, Stdout: &printed, OnDownload: func(now Transfer) { shown = append(shown, now) }}))(t)
	check(results)
	wantSent(t, sent, 2)
	if got := slices.Sorted(strings.FieldsSeq(printed.String())); !slices.Equal(got, []string{"1", "2"}) {
		t.Errorf("printed %q", got)
	}
	var last Transfer
	for _, now := range shown {
		if now.Total < largeResult || now.Done > now.Total || now.Done <= last.Done && last.Done != last.Total {
			t.Fatalf("%+v was shown after %+v", now, last)
		}
		last = now
	}
	if entries := must(os.ReadDir(results))(t); len(entries) != 2 || last.Done < largeResult || last.Done != last.Total {
		t.Errorf("the results are %v, and the last shown was %+v", entries, last)
	}
}

func TestAResultTravelsCompressedWhereThatPays(t *testing.T) {
	t.Parallel()
	p, results := startPool(t, 1), t.TempDir()
	sent := cutAnswers(t, p.peers[1], wire.FilesProtocol, largeResult, func(network.Stream) {})
	must(p.peers[0].Run(t.Context(), unkept(script(1, "yes | head -n 500000")), WaitOptions{Results: results}))(t)
	if wantFile(t, strings.Repeat("y\n", 500000), results, "1", "stdout"); sent.Load() == 0 || sent.Load() > 100000 {
		t.Errorf("a megabyte of one line took %d bytes", sent.Load())
	}
}

func TestAnUploadCountsOnlyWhatThePeerLacks(t *testing.T) {
	t.Parallel()
	n, input := startPeer(t, peerConfig(t, "alone", 1)), filepath.Join(t.TempDir(), "input")
	must(0, os.WriteFile(input, make([]byte, largeResult), 0o600))(t)
	var shown []Transfer
	job := script(0, "true")
	job.Tasks[0].Inputs, job.OnUpload = []string{input}, func(now Transfer) { shown = append(shown, now) }
	must(n.Run(t.Context(), job, WaitOptions{}))(t)
	first := len(shown)
	if first < 2 || shown[0].Total != largeResult || shown[first-1] != (Transfer{largeResult, largeResult}) {
		t.Fatalf("shown %v", shown)
	}
	if must(n.Run(t.Context(), job, WaitOptions{}))(t); len(shown) > first {
		t.Errorf("a second run showed %v", shown[first:])
	}
}
