// Package blobs moves blobs between the caches of a job's peers: checked in chunks, resumed
// where a transfer stopped, and passed on by those who have just fetched them.
package blobs

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/sync/singleflight"

	"github.com/orthant/orthant/node/internal/files"
	"github.com/orthant/orthant/node/internal/jobs/spec"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/node/internal/mesh"
)

// Config describes the local peer.
type Config struct {
	Mesh *mesh.Mesh
	// Locate finds a peer that is not where it was said to be.
	Locate func(context.Context, peer.ID) (peer.AddrInfo, error)
	// ForPeer leaves out the addresses that would mean nothing to a peer.
	ForPeer func(to peer.ID, about *wire.Peer) *wire.Peer
}

// An Exchange is one peer's end of all transfers. It is safe for concurrent use, and ends with its mesh.
type Exchange struct {
	config Config
	checks singleflight.Group

	mu   sync.Mutex
	jobs map[string]*sharedJob
	// fetching has the fetch that each blob is waiting for, by its name in the cache.
	fetching map[files.Digest]*fetch
	idle     map[peer.ID][]*sourceStream
}

// New starts serving.
func New(config Config) *Exchange {
	x := &Exchange{config: config, jobs: map[string]*sharedJob{}, fetching: map[files.Digest]*fetch{}, idle: map[peer.ID][]*sourceStream{}}
	config.Mesh.Handle(wire.BlobsProtocol, x.serve)
	return x
}

// A Share offers a job's blobs to the job's other peers. Its functions are called
// with no lock held, from any goroutine, and perhaps shortly after it has been stopped.
type Share struct {
	// Job is the job's identity.
	Job string
	// Cache is the view in which the job has its blobs.
	Cache *files.Cache
	// Honours reports whether passes that a peer has signed count.
	Honours func(signer peer.ID) bool
	// Admits, if set, reports whether a caller needs no pass.
	Admits func(caller peer.ID) bool
	// Has reports whether a blob belongs to the job.
	Has func(files.Digest) bool
	// Restore, if set, is tried when the cache lacks a blob, and puts it there if it can. Has is asked afterwards.
	Restore func(files.Digest) error
}

type sharedJob struct {
	// shares is replaced and never changed, so that a request can use it without the lock.
	shares  []*Share
	tracker tracker
}

// Share serves a job's blobs until stop is called. A job may have several shares, and any one of them may grant a request.
func (x *Exchange) Share(share Share) (stop func()) {
	x.mu.Lock()
	defer x.mu.Unlock()
	job := x.jobs[share.Job]
	if job == nil {
		job = &sharedJob{}
		x.jobs[share.Job] = job
	}
	job.shares = append(slices.Clone(job.shares), &share)
	return sync.OnceFunc(func() {
		x.mu.Lock()
		defer x.mu.Unlock()
		if job.shares = slices.DeleteFunc(slices.Clone(job.shares), func(s *Share) bool { return s == &share }); len(job.shares) == 0 {
			delete(x.jobs, share.Job)
		}
	})
}

func (x *Exchange) sharesOf(job string) []*Share {
	x.mu.Lock()
	defer x.mu.Unlock()
	if shared := x.jobs[job]; shared != nil {
		return shared.shares
	}
	return nil
}

// Pass lets a peer fetch a job's blobs from every share that honours this one.
func (x *Exchange) Pass(job string, to peer.ID) (*wire.Signed, error) {
	key := x.config.Mesh.Host().Peerstore().PrivKey(x.config.Mesh.ID())
	if key == nil {
		return nil, errors.New("this peer has no key with which to sign a pass")
	}
	return spec.SignPass(key, job, to)
}

// Among returns a Share's Has for a list of entries. It makes the list only when first asked.
func Among(entries func() []files.Entry) func(files.Digest) bool {
	digests := sync.OnceValue(func() map[files.Digest]bool {
		set := map[files.Digest]bool{}
		for _, e := range entries() {
			if e.HasContent() {
				set[e.Digest] = true
			}
		}
		return set
	})
	return func(digest files.Digest) bool { return digests()[digest] }
}

// offering returns the cache of a share that a blob belongs to, having restored it if need be, or nil. Slowly runs what may take long.
func offering(shares []*Share, e files.Entry, slowly func(func())) *files.Cache {
	for _, share := range shares {
		if share.Restore != nil && !share.Cache.Has(e.Digest, e.Size) {
			slowly(func() { _ = share.Restore(e.Digest) }) // The blob is then lacking.
		}
	}
	for _, share := range shares {
		if share.Has(e.Digest) {
			return share.Cache
		}
	}
	return nil
}
