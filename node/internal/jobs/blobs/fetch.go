package blobs

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"github.com/orthant/orthant/node/internal/files"
	"github.com/orthant/orthant/node/internal/jobs/wire"
)

// A Want is some blobs of a job, and where to get them.
type Want struct {
	// Job is the job's identity.
	Job string
	// Cache is the view in which the job has its blobs.
	Cache *files.Cache
	Pass  *wire.Signed
	// From is tried in order.
	From  []*wire.Peer
	Blobs []files.Entry
	// Spread is for blobs that many peers fetch. The first of From then refers this one to those that came earlier.
	Spread bool
}

// A LackError lists the blobs that no source gave. All the others have been stored.
type LackError struct {
	Digests []files.Digest
	// Damaged means that a source had a damaged copy of one of them.
	Damaged bool
	// Unreached is why one of From gave no whole answer. If it is nil, each of them said that it lacks the blobs.
	Unreached error
}

func (e *LackError) Error() string {
	switch what := fmt.Sprintf("cannot fetch %d of the job's files", len(e.Digests)); {
	case e.Unreached != nil:
		return what + ": " + e.Unreached.Error()
	case e.Damaged:
		return what + ": the only copy is damaged"
	default:
		return what + ": the peers that should have them do not"
	}
}

// Fetch stores the blobs that the cache lacks. The caller must hold them in the cache, or they could be evicted as they arrive. An
// error that is neither a *LackError nor the context's comes from this peer's own disk.
func (x *Exchange) Fetch(ctx context.Context, want Want) error {
	want.Blobs = files.Distinct(want.Blobs)
	f := &fetch{Exchange: x, Want: want}
	for missing := want.Blobs; len(missing) > 0; {
		mine, others := f.claim(missing)
		err := f.run(ctx, mine)
		if f.unclaim(mine...); err != nil {
			return err
		}
		// No claim is held meanwhile, so two fetches never wait for each other.
		for _, e := range others {
			name := f.Cache.Name(e.Digest)
			for news := x.newsOf(name); news != nil; news = x.newsOf(name) {
				select {
				case <-news.came:
				case <-ctx.Done():
					return ctx.Err()
				}
			}
		}
		missing = others
	}
	if len(f.lack.Digests) > 0 {
		return &f.lack
	}
	return nil
}

// A fetch is one call of Fetch.
type fetch struct {
	*Exchange
	Want
	lack LackError
	// damaged has the blobs of which a chunk came damaged.
	damaged map[files.Digest]bool
	// failed has the peers to which it was referred in vain, so that one behind a firewall costs only one wait.
	failed []string
	// news is made when somebody waits for this fetch, under the exchange's lock.
	news        *news
	announcedAt time.Time
}

// news is the next sign that a fetch gets on, or has let go of a blob.
type news struct {
	came chan struct{}
	// hops may be read once it has come, and is as in a wait frame.
	hops byte
}

// newsOf returns nil if the blob with that name is not being fetched.
func (x *Exchange) newsOf(name files.Digest) *news {
	x.mu.Lock()
	defer x.mu.Unlock()
	f := x.fetching[name]
	if f == nil {
		return nil
	}
	if f.news == nil {
		f.news = &news{came: make(chan struct{})}
	}
	return f.news
}

// heard announces progress. Now and then it does so for part of a chunk, or the peers that wait behind a slow link would give up.
func (f *fetch) heard(hops byte, stored bool) {
	if stored || time.Since(f.announcedAt) >= newsEvery/2 {
		f.announce(hops)
	}
}

func (f *fetch) announce(hops byte) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.announcedAt = time.Now(); f.news != nil {
		f.news.hops = hops
		close(f.news.came)
		f.news = nil
	}
}

// claim takes on the blobs that no other fetch has.
func (f *fetch) claim(blobs []files.Entry) (mine, others []files.Entry) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, e := range blobs {
		if name := f.Cache.Name(e.Digest); f.fetching[name] == nil {
			f.fetching[name], mine = f, append(mine, e)
		} else {
			others = append(others, e)
		}
	}
	return mine, others
}

func (f *fetch) unclaim(blobs ...files.Entry) {
	f.mu.Lock()
	for _, e := range blobs {
		if name := f.Cache.Name(e.Digest); f.fetching[name] == f {
			delete(f.fetching, name)
		}
	}
	f.mu.Unlock()
	f.announce(0)
}

func (f *fetch) run(ctx context.Context, claimed []files.Entry) error {
	var lacking []files.Entry
	for _, e := range claimed {
		switch {
		case f.Cache.Has(e.Digest, e.Size):
			f.unclaim(e)
		case e.Size > 0:
			lacking = append(lacking, e)
		default:
			if err := f.Cache.Put(e.Digest, 0, bytes.NewReader(nil)); err != nil {
				return err
			}
		}
	}
	if !f.Spread || len(f.From) == 0 {
		return f.get(ctx, bundle{blobs: lacking})
	}
	for _, b := range bundles(f.Blobs, lacking) {
		if err := f.get(ctx, b); err != nil {
			return err
		}
	}
	return nil
}

// get asks each source for what those before it did not give.
func (f *fetch) get(ctx context.Context, b bundle) error {
	var sources []source
	if b.key != nil {
		sources = f.join(ctx, *b.key)
	}
	for _, from := range f.From {
		sources = append(sources, source{Peer: from})
	}
	var unreached error
	for _, from := range sources {
		if len(b.blobs) == 0 {
			return nil
		}
		if from.referred && slices.Contains(f.failed, from.GetId()) {
			continue
		}
		if f.isSelf(from.Peer) {
			// Restoring may itself fetch the blob.
			f.unclaim(b.blobs...)
			b.blobs = slices.DeleteFunc(b.blobs, f.restored)
			f.claim(b.blobs)
			continue
		}
		t := &transfer{fetch: f, from: from, todo: b.blobs, into: receiver{cache: f.Cache, heard: f.heard}}
		err := t.run(ctx)
		if own, is := errors.AsType[ownError](err); is {
			return own.error
		}
		if b.blobs = slices.Concat(t.lacked, t.todo); err != nil && ctx.Err() != nil {
			return ctx.Err()
		}
		if err != nil && from.referred {
			f.failed = append(f.failed, from.GetId())
		} else if err != nil {
			unreached = fmt.Errorf("%s: %w", from.Label(), err)
		}
	}
	for _, e := range b.blobs {
		f.lack.Digests, f.lack.Damaged = append(f.lack.Digests, e.Digest), f.lack.Damaged || f.damaged[e.Digest]
	}
	if f.unclaim(b.blobs...); len(b.blobs) > 0 && unreached != nil {
		f.lack.Unreached = unreached
	}
	return nil
}

func (f *fetch) isSelf(p *wire.Peer) bool { return peer.ID(p.GetId()) == f.config.Mesh.ID() }

// restored is how a peer fetches from itself.
func (f *fetch) restored(e files.Entry) bool {
	return offering(f.sharesOf(f.Job), e, directly) != nil && f.Cache.Has(e.Digest, e.Size)
}

// join returns those to whom the origin refers. If it does not answer, asking it for the blobs will say why.
func (f *fetch) join(ctx context.Context, key files.Digest) (sources []source) {
	origin, m := f.From[0], f.config.Mesh
	self := f.config.ForPeer(peer.ID(origin.GetId()), wire.PackPeer(peer.AddrInfo{ID: m.ID(), Addrs: m.Addrs()}))
	referral := &wire.Referral{}
	read := func(in *frameReader) error {
		if err := in.next(); err != nil || in.kind != referralFrame {
			return errors.Join(errMalformed, err)
		}
		body, err := in.body(make([]byte, in.size))
		return errors.Join(err, proto.Unmarshal(body, referral))
	}
	request := &wire.BlobRequest{Job: f.Job, Pass: f.Want.Pass, Join: &wire.Join{Key: key[:], Addrs: self.GetAddrs()}}
	if f.isSelf(origin) || f.ask(ctx, source{Peer: origin}, request, read) != nil {
		return nil
	}
	if f.Want.Pass == nil {
		f.Want.Pass = referral.GetPass()
	}
	for _, earlier := range referral.GetPeers()[:min(len(referral.GetPeers()), maxReferred)] {
		sources = append(sources, source{Peer: earlier, referred: true})
	}
	return sources
}

// maxReferred bounds the peers that are tried before the origin.
const maxReferred = 8
