package request

import (
	"errors"
	"io"
	"sync"

	"github.com/orthant/orthant/node/internal/files"
	"github.com/orthant/orthant/node/internal/jobs/blobs"
	"github.com/orthant/orthant/node/internal/jobs/ledger"
	"github.com/orthant/orthant/node/internal/jobs/tier"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/scheduler/job"
)

// offers has the archives from which nodes may get products.
type offers struct {
	mu       sync.Mutex
	archives map[files.Digest]*offer
}

type offer struct {
	archive job.Attempt
	// restoring makes nodes that ask at once share one restoring.
	restoring sync.Mutex
	size      int64
}

func (f *fleet) shareProducts() (stop func()) {
	if !f.job.HasProducts() {
		return func() {}
	}
	return f.peer.Blobs.Share(blobs.Share{Job: f.job.Identity(), Cache: f.opened.cache(), Honours: f.opened.share().Honours, Has: f.hasProduct, Restore: f.restore})
}

func (f *fleet) Offer(product *wire.Product, archive job.Attempt) {
	f.offers.mu.Lock()
	defer f.offers.mu.Unlock()
	if f.offers.archives == nil {
		f.offers.archives = map[files.Digest]*offer{}
	}
	if digest := tier.BlobOf(product).Digest; f.offers.archives[digest] == nil || f.offers.archives[digest].archive != archive {
		f.offers.archives[digest] = &offer{archive: archive, size: product.GetSize()}
	}
}

func (o *offers) find(digest files.Digest) *offer {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.archives[digest]
}

// hasProduct also checks whose the blob is. An offered digest is only a node's word, and could name another user's file.
func (f *fleet) hasProduct(digest files.Digest) bool {
	return f.offers.find(digest) != nil && f.peer.OwnsProduct(f.job, digest)
}

// restore puts an offered product in the cache. If the archive is damaged, what it gives has another digest.
func (f *fleet) restore(digest files.Digest) error {
	o := f.offers.find(digest)
	if o == nil {
		return errors.New("no archive has that product")
	}
	o.restoring.Lock()
	defer o.restoring.Unlock()
	if f.opened.cache().Has(digest, o.size) {
		return nil
	}
	archive, err := f.opened.Record.OpenUnchecked(o.archive)
	if err != nil {
		return err
	}
	defer archive.Close()
	_, release, err := f.opened.cache().Add(func(to io.Writer) error {
		_, _, err := files.ProductOfResult(to, archive, f.peer.Author(f.job))
		return err
	})
	if err == nil {
		// As the most recently used, it outlasts the transfer.
		release()
	}
	return err
}

func (l *nodeLine) PullCheckpoint(saving *wire.Saving, done func(archive ledger.Archive, err error)) {
	l.fleet.goroutines.Go(func() {
		as := job.Attempt{Subtask: saving.GetAttempt().Unpack().Subtask, Number: ledger.FirstCheckpoint}
		archive, err := l.pull(&wire.FileRequest{Kind: &wire.FileRequest_Saving{Saving: saving}}, as)
		l.fleet.loop.post(func() { done(archive, err) })
	})
}
