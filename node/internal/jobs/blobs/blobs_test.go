package blobs

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/orthant/orthant/node/internal/files"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/node/internal/mesh"
	"github.com/orthant/orthant/node/internal/mesh/meshtest"
)

const (
	job   = "a job"
	chunk = files.ChunkSize
)

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

type blob struct {
	files.Entry
	content []byte
}

func newBlob(content []byte) blob {
	return blob{files.Entry{Digest: sha256.Sum256(content), Size: int64(len(content))}, content}
}

func noise(seed byte, size int) blob {
	content := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(content)
	return newBlob(content)
}

// large has three chunks, and is made once.
var large = sync.OnceValue(func() blob { return noise(0, 2*chunk+1000) })

func entriesOf(blobs []blob) (entries []files.Entry) {
	for _, b := range blobs {
		entries = append(entries, b.Entry)
	}
	return entries
}

// A testPeer counts what it sends, and can cut a stream.
type testPeer struct {
	*Exchange
	tb    testing.TB
	dir   string
	cache *files.Cache
	sent  atomic.Int64
	// cutAt, if set, is the count at which a write fails. With stayCut, so do all later ones.
	cutAt   atomic.Int64
	stayCut atomic.Bool
}

type countedStream struct {
	mesh.Stream
	of *testPeer
}

func (s countedStream) Write(p []byte) (int, error) {
	if at := s.of.cutAt.Load(); at > 0 && s.of.sent.Load()+int64(len(p)) > at {
		if !s.of.stayCut.Load() {
			s.of.cutAt.Store(0)
		}
		n, _ := s.Stream.Write(p[:at-s.of.sent.Swap(at)])
		return n, io.ErrClosedPipe
	}
	s.of.sent.Add(int64(len(p)))
	return s.Stream.Write(p)
}

func newPeer(tb testing.TB, has ...blob) *testPeer { return startPeer(tb, tb.TempDir(), has...) }

func startPeer(tb testing.TB, dir string, has ...blob) *testPeer {
	p := &testPeer{tb: tb, dir: dir, cache: files.OpenCache(dir, 1<<32), Exchange: New(Config{
		Mesh:    meshtest.New(tb),
		Locate:  func(context.Context, peer.ID) (peer.AddrInfo, error) { return peer.AddrInfo{}, errors.New("not found") },
		ForPeer: func(_ peer.ID, about *wire.Peer) *wire.Peer { return about },
	})}
	p.config.Mesh.Handle(wire.BlobsProtocol, func(from peer.ID, s mesh.Stream) { p.serve(from, countedStream{s, p}) })
	for _, b := range has {
		must(tb, p.cache.Put(b.Digest, b.Size, bytes.NewReader(b.content)))
	}
	return p
}

func (p *testPeer) id() peer.ID         { return p.config.Mesh.ID() }
func (p *testPeer) address() *wire.Peer { return wire.PackPeer(meshtest.Info(p.config.Mesh)) }

// serves shares every blob with the bearers of a leader's passes.
func (p *testPeer) serves(leader *testPeer) *testPeer {
	p.Share(Share{Job: job, Cache: p.cache, Honours: func(signer peer.ID) bool { return signer == leader.id() }, Has: func(files.Digest) bool { return true }})
	return p
}

func newLeader(tb testing.TB, has ...blob) *testPeer {
	p := newPeer(tb, has...)
	return p.serves(p)
}

func (p *testPeer) want(leader *testPeer, blobs ...blob) Want {
	pass, err := leader.Pass(job, p.id())
	must(p.tb, err)
	return Want{Job: job, Cache: p.cache, Pass: pass, From: []*wire.Peer{leader.address()}, Blobs: entriesOf(blobs)}
}

func (p *testPeer) holds(blobs ...blob) {
	p.tb.Helper()
	for i, b := range blobs {
		if content, err := os.ReadFile(p.cache.Path(b.Digest)); err != nil || !bytes.Equal(content, b.content) {
			p.tb.Errorf("blob %d has %d of its %d bytes, or others: %v", i, len(content), b.Size, err)
		}
	}
}

func (p *testPeer) sentAtMost(bytes int64) {
	p.tb.Helper()
	const framing = 2000
	if sent := p.sent.Load(); sent > bytes+framing {
		p.tb.Errorf("it sent %d bytes, where %d would do", sent, bytes)
	}
}

func spoil(tb testing.TB, name string, offset int64) {
	file, err := os.OpenFile(name, os.O_WRONLY, 0)
	must(tb, err)
	_, err = file.WriteAt([]byte("spoilt"), offset)
	must(tb, errors.Join(err, file.Close()))
}

func lackOf(tb testing.TB, err error) *LackError {
	tb.Helper()
	lack, is := errors.AsType[*LackError](err)
	if !is {
		tb.Fatalf("got %v, want a LackError", err)
	}
	return lack
}

func TestBlobsOfAnySizeArriveOnceHoweverManyAskAtATime(t *testing.T) {
	blobs := []blob{large()}
	for i, size := range []int{0, 1, maxBody, maxBody + 1, chunk, chunk + 1} {
		blobs = append(blobs, noise(byte(i+1), size))
	}
	leader, p := newLeader(t, blobs...), newPeer(t)
	var fetches sync.WaitGroup
	for i := range 4 {
		want := p.want(leader, slices.Concat(blobs[i:], blobs)...)
		fetches.Go(func() {
			if err := p.Fetch(t.Context(), want); err != nil {
				t.Error(err)
			}
		})
	}
	fetches.Wait()
	p.holds(blobs...)
	leader.sentAtMost(files.TotalSize(entriesOf(blobs)))
}

func TestABrokenStreamIsResumed(t *testing.T) {
	leader, p := newLeader(t, large()), newPeer(t)
	leader.cutAt.Store(chunk + 5000)
	must(t, p.Fetch(t.Context(), p.want(leader, large())))
	p.holds(large())
	leader.sentAtMost(large().Size + 5000)
}

// cutOff returns the folder of a peer that got two chunks of the large blob.
func cutOff(t *testing.T) string {
	leader, p := newLeader(t, large()), newPeer(t)
	leader.stayCut.Store(true)
	leader.cutAt.Store(2*chunk + 500)
	if lack := lackOf(t, p.Fetch(t.Context(), p.want(leader, large()))); lack.Unreached == nil || lack.Damaged {
		t.Fatalf("got %+v", lack)
	}
	return p.dir
}

func TestATransferIsResumedAfterARestartAndFromAnotherHolder(t *testing.T) {
	leader, p := newLeader(t, large()), startPeer(t, cutOff(t))
	must(t, p.Fetch(t.Context(), p.want(leader, large())))
	p.holds(large())
	leader.sentAtMost(1000)
}

func TestChunksThatWereDamagedWhileThePeerWasDownComeAgain(t *testing.T) {
	leader, p := newLeader(t, large()), startPeer(t, cutOff(t))
	spoil(t, p.cache.Path(large().Digest)+".part1", 10)
	must(t, p.Fetch(t.Context(), p.want(leader, large())))
	p.holds(large())
}

func TestADamagedChunkComesFromAnotherHolder(t *testing.T) {
	small := noise(1, 100)
	leader, p := newLeader(t, large(), small), newPeer(t)
	other := newPeer(t, large()).serves(leader)
	spoil(t, leader.cache.Path(large().Digest), chunk+10)
	want := p.want(leader, large(), small)
	want.From = append(want.From, other.address())
	must(t, p.Fetch(t.Context(), want))
	p.holds(large(), small)
	other.sentAtMost(large().Size - chunk)
	if leader.cache.Has(large().Digest, large().Size) {
		t.Error("the damaged copy was kept")
	}
}

func TestMarksThatAreMissingOrDamagedAreMadeAgain(t *testing.T) {
	leader := newLeader(t, large())
	marks := leader.cache.Path(large().Digest) + ".marks1"
	for _, harm := range []func(){func() { must(t, os.Remove(marks)) }, func() { spoil(t, marks, 70) }} {
		harm()
		p := newPeer(t)
		must(t, p.Fetch(t.Context(), p.want(leader, large())))
		p.holds(large())
	}
}

func TestWhatNoSourceGaveIsListedWithTheReason(t *testing.T) {
	sound, damaged, absent := noise(1, 100), noise(2, 100), noise(3, 100)
	leader, gone, p := newLeader(t, sound, damaged), newPeer(t), newPeer(t)
	spoil(t, leader.cache.Path(damaged.Digest), 0)
	want := p.want(leader, damaged, absent, sound)
	if lack := lackOf(t, p.Fetch(t.Context(), want)); !slices.Equal(lack.Digests, []files.Digest{damaged.Digest, absent.Digest}) || !lack.Damaged || lack.Unreached != nil {
		t.Errorf("got %+v", lack)
	}
	p.holds(sound)
	want.From = append(want.From, gone.address())
	must(t, gone.config.Mesh.Close())
	if lack := lackOf(t, p.Fetch(t.Context(), want)); lack.Damaged || lack.Unreached == nil {
		t.Errorf("got %+v", lack)
	}
}

func TestKnowingADigestIsNoProof(t *testing.T) {
	ours, theirs := noise(1, 100), noise(2, 100)
	holder, keeper, p := newPeer(t, ours, theirs), newPeer(t), newPeer(t)
	stop := holder.Share(Share{
		Job: job, Cache: holder.cache, Has: Among(func() []files.Entry { return []files.Entry{ours.Entry} }),
		Honours: func(signer peer.ID) bool { return signer == holder.id() }, Admits: func(caller peer.ID) bool { return caller == keeper.id() },
	})
	pass := func(signer *testPeer, job string, bearer *testPeer) *wire.Signed {
		signed, err := signer.Pass(job, bearer.id())
		must(t, err)
		return signed
	}
	altered := pass(holder, job, keeper)
	altered.Body = pass(holder, job, p).GetBody()
	// A good pass on the same stream must not open the way for what follows.
	if lack := lackOf(t, p.Fetch(t.Context(), p.want(holder, theirs))); lack.Unreached != nil {
		t.Errorf("another job's blob: %v", lack)
	}
	for name, pass := range map[string]*wire.Signed{
		"none": nil, "its own": pass(p, job, p), "another job's": pass(holder, "other", p), "another peer's": pass(holder, job, keeper), "altered": altered,
	} {
		want := p.want(holder, ours)
		if want.Pass = pass; !strings.Contains(lackOf(t, p.Fetch(t.Context(), want)).Error(), "does not serve") {
			t.Errorf("with %s pass it was not refused", name)
		}
	}
	must(t, keeper.Fetch(t.Context(), Want{Job: job, Cache: keeper.cache, From: []*wire.Peer{holder.address()}, Blobs: []files.Entry{ours.Entry}}))
	keeper.holds(ours)
	stop()
	if lack := lackOf(t, p.Fetch(t.Context(), p.want(holder, ours))); lack.Unreached == nil {
		t.Errorf("once the share has stopped: %v", lack)
	}
}

func TestAHolderRestoresABlobForOthersAndForItself(t *testing.T) {
	first, second := noise(1, 100), noise(2, 100)
	holder, p := newPeer(t), newPeer(t)
	holder.Share(Share{Job: job, Cache: holder.cache, Honours: func(peer.ID) bool { return true }, Has: func(files.Digest) bool { return true }, Restore: func(digest files.Digest) error {
		b := map[files.Digest]blob{first.Digest: first, second.Digest: second}[digest]
		return holder.cache.Put(digest, b.Size, bytes.NewReader(b.content))
	}})
	must(t, p.Fetch(t.Context(), p.want(holder, first)))
	p.holds(first)
	must(t, holder.Fetch(t.Context(), holder.want(holder, second)))
	holder.holds(second)
}

func TestASourceIsFoundOverItsOwnConnectionOrWhereItHasMoved(t *testing.T) {
	b := noise(1, 100)
	leader, called, looking := newLeader(t, b), newPeer(t), newPeer(t)
	stream, err := leader.config.Mesh.Open(t.Context(), called.address().AddrInfo(), wire.BlobsProtocol)
	must(t, err)
	defer stream.Close()
	looking.config.Locate = func(context.Context, peer.ID) (peer.AddrInfo, error) { return leader.address().AddrInfo(), nil }
	for _, p := range []*testPeer{called, looking} {
		want := p.want(leader, b)
		want.From[0].Addrs = nil
		must(t, p.Fetch(t.Context(), want))
		p.holds(b)
	}
}

func TestTheOriginSendsWhatManyFetchOnce(t *testing.T) {
	blobs := []blob{noise(1, 100), large(), noise(2, 5000)}
	leader := newLeader(t, blobs...)
	spread := func(p *testPeer) {
		want := p.want(leader, blobs...)
		want.Spread = true
		if err := p.Fetch(t.Context(), want); err != nil {
			t.Error(err)
		}
		p.holds(blobs...)
	}
	var peers []*testPeer
	for range 5 {
		peers = append(peers, newPeer(t).serves(leader))
	}
	var fetches sync.WaitGroup
	for _, p := range peers {
		fetches.Go(func() { spread(p) })
	}
	fetches.Wait()
	size := files.TotalSize(entriesOf(blobs))
	leader.sentAtMost(size + 2000)
	for _, p := range peers {
		p.sentAtMost(2 * size)
		must(t, p.config.Mesh.Close())
	}
	// All to whom it is referred have gone.
	spread(newPeer(t))
}

func TestATreeRefersOnlyToEarlierComers(t *testing.T) {
	var tracker tracker
	fed := map[string]int{}
	for round := range 2 {
		for i := range 100 {
			id := fmt.Sprintf("%03d", i)
			sources := tracker.join(files.Digest{}, &wire.Peer{Id: id, Addrs: []string{"somewhere"}})
			if (len(sources) == 0) != (i == 0) || slices.ContainsFunc(sources, func(p *wire.Peer) bool { return p.GetId() >= id }) {
				t.Fatalf("%s is referred to %v", id, sources)
			}
			if i > 0 && round == 0 {
				if fed[sources[0].GetId()]++; fed[sources[0].GetId()] > 2 {
					t.Fatalf("%v feeds a third", sources[0])
				}
			}
		}
	}
}

func FuzzRequest(f *testing.F) {
	b := large()
	holder := newPeer(f, b)
	holder.Share(Share{Job: job, Cache: holder.cache, Admits: func(peer.ID) bool { return true }, Honours: func(peer.ID) bool { return false }, Has: func(files.Digest) bool { return true }})
	for _, request := range []*wire.BlobRequest{
		{Job: job, Blobs: []*wire.WantedBlob{{Digest: b.Digest[:], Size: b.Size, Offset: 2 * chunk, Doubted: true}}},
		{Job: job, Blobs: []*wire.WantedBlob{{Digest: b.Digest[:], Size: 1 << 62, Offset: 1 << 61}, {Digest: b.Digest[:], Size: -1, Offset: -chunk}}},
		{Job: job, Blobs: []*wire.WantedBlob{{Digest: b.Digest[:3], Size: 1}}, Pass: &wire.Signed{}},
		{Job: job, Join: &wire.Join{Key: b.Digest[:], Addrs: []string{"nowhere"}}},
		{Job: job, Join: &wire.Join{}},
	} {
		var framed bytes.Buffer
		must(f, mesh.Send(&framed, request))
		f.Add(framed.Bytes())
	}
	f.Fuzz(func(t *testing.T, sent []byte) {
		request := &wire.BlobRequest{}
		if mesh.Receive(bytes.NewReader(sent), request, wire.MaxSmallMessage) != nil {
			return
		}
		s := &session{Exchange: holder.Exchange, caller: "caller", out: frameWriter{to: io.Discard}}
		_ = s.answer(request)
		if !holder.cache.Has(b.Digest, b.Size) {
			t.Error("a request cost the holder a sound blob")
		}
	})
}

func FuzzAnswer(f *testing.F) {
	b := newBlob(bytes.Repeat([]byte("text "), 200))
	for _, packs := range []bool{false, true} {
		var answer bytes.Buffer
		out := frameWriter{to: &answer, packer: packer{on: packs}}
		out.write(waitFrame, []byte{3})
		out.write(plainFrame, b.content)
		out.flush()
		f.Add(answer.Bytes())
		f.Add(answer.Bytes()[:answer.Len()-1])
	}
	f.Add([]byte{byte(packedFrame), 0xff, 0xff, 0xff})
	p := newPeer(f)
	f.Fuzz(func(t *testing.T, answer []byte) {
		os.Remove(p.cache.Path(b.Digest))
		err := (&receiver{cache: p.cache}).receive(newFrameReader(bytes.NewReader(answer)), b.Entry, 0)
		if stored, _ := os.ReadFile(p.cache.Path(b.Digest)); err == nil && !bytes.Equal(stored, b.content) || err != nil && stored != nil {
			t.Errorf("it stored %q: %v", stored, err)
		}
	})
}

// BenchmarkSmallFetches holds and fetches blobs of 10 kB one at a time.
func BenchmarkSmallFetches(b *testing.B) {
	small := noise(1, 10_000)
	leader, p := newLeader(b, small), newPeer(b)
	want := p.want(leader, small)
	for b.ReportAllocs(); b.Loop(); {
		_, release, err := p.cache.Hold(want.Blobs)
		must(b, errors.Join(err, p.Fetch(b.Context(), want), os.Remove(p.cache.Path(small.Digest))))
		release()
	}
}
