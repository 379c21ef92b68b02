package servicenode

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"

	"github.com/orthant/orthant/node/internal/files"
	"github.com/orthant/orthant/node/internal/jobs/blobs"
	"github.com/orthant/orthant/node/internal/jobs/tier"
	"github.com/orthant/orthant/node/internal/jobs/wire"
)

// products is what a job has in the cache besides its inputs, under the service's lock.
type products struct {
	// retained has the release of each that this node made and that the job still needs. It is nil until there is one.
	retained map[files.Digest]func()
	// arriving counts the fetches of each, from which other nodes may be fetching in turn.
	arriving map[files.Digest]int
}

// makeProduct packs files into the cache, where they stay until release.
func (sn *Service) makeProduct(t *tenant, selected *files.Selection) (product *wire.Product, steady bool, release func(), err error) {
	var fingerprint files.Fingerprint
	blob, release, err := t.cache.Add(func(to io.Writer) (err error) {
		fingerprint, steady, err = selected.PackProduct(to, sn.peer.Author(t.Job))
		return err
	})
	if err != nil {
		return nil, false, nil, err
	}
	return &wire.Product{Digest: blob.Digest[:], Size: blob.Size, Fingerprint: fingerprint[:]}, steady, release, nil
}

// retain takes over a hold on a product, until the request manager lets it go or the job leaves.
func (sn *Service) retain(t *tenant, digest files.Digest, release func()) {
	sn.mu.Lock()
	p := &t.products
	if p.retained == nil {
		p.retained = map[files.Digest]func(){}
		context.AfterFunc(t.ctx, func() { sn.releaseProducts(t, nil) })
	}
	kept := p.retained[digest] == nil && t.ctx.Err() == nil
	if kept {
		p.retained[digest] = release
	}
	sn.mu.Unlock()
	if !kept {
		release()
	}
}

// releaseProducts lets the cache evict some of a job's products, or all of them if which is nil.
func (sn *Service) releaseProducts(t *tenant, which *wire.Products) {
	var releases []func()
	take := func(digest files.Digest) {
		if release := t.products.retained[digest]; release != nil {
			releases = append(releases, release)
			delete(t.products.retained, digest)
		}
	}
	sn.mu.Lock()
	if which.Each(t.Subtasks, func(_ int, product *wire.Product) { take(tier.BlobOf(product).Digest) }); which == nil {
		for digest := range t.products.retained {
			take(digest)
		}
	}
	sn.mu.Unlock()
	for _, release := range releases {
		release()
	}
}

// retainAgain holds the products that the request manager names, and tells it which are not here. That is asked after a restart of
// either peer, and for the products of an earlier job.
func (sn *Service) retainAgain(t *tenant, which *wire.Products) {
	lacks := &wire.Products{}
	which.Each(t.Subtasks, func(s int, product *wire.Product) {
		blob := tier.BlobOf(product)
		if !sn.peer.OwnsProduct(t.Job, blob.Digest) || !t.cache.Has(blob.Digest, blob.Size) {
			lacks.Add(s, product)
		} else if _, release, err := t.cache.Hold([]files.Entry{blob}); err == nil {
			sn.retain(t, blob.Digest, release)
		}
	})
	if len(lacks.GetSubtasks()) > 0 {
		sn.tell(t, &wire.FromNode{Kind: &wire.FromNode_Lacks{Lacks: lacks}})
	}
}

func (sn *Service) tell(t *tenant, message *wire.FromNode) {
	sn.mu.Lock()
	defer sn.mu.Unlock()
	t.link.Send(message)
}

// hasProduct reports whether the job's peers may have a blob as a product.
func (sn *Service) hasProduct(t *tenant, digest files.Digest) bool {
	sn.mu.Lock()
	retained, arriving := t.products.retained[digest] != nil, t.products.arriving[digest] > 0
	sn.mu.Unlock()
	if arriving {
		// Once a blob is whole, only its tag says whose it is.
		_, err := os.Stat(t.cache.Path(digest))
		arriving = err != nil
	}
	return retained || arriving || t.HasProducts() && sn.peer.OwnsProduct(t.Job, digest)
}

func (sn *Service) countArriving(t *tenant, entries []files.Entry, change int) {
	sn.mu.Lock()
	defer sn.mu.Unlock()
	if t.products.arriving == nil {
		t.products.arriving = map[files.Digest]int{}
	}
	for _, e := range entries {
		if t.products.arriving[e.Digest] += change; t.products.arriving[e.Digest] == 0 {
			delete(t.products.arriving, e.Digest)
		}
	}
}

func blobsOn(t *tenant, shelves ...*wire.Shelf) (entries []files.Entry) {
	for _, shelf := range shelves {
		shelf.GetProducts().Each(t.Subtasks, func(_ int, product *wire.Product) { entries = append(entries, tier.BlobOf(product)) })
	}
	return entries
}

// fetchShelf holds a shelf's products until release. With spread, many nodes are after the same ones.
func (sn *Service) fetchShelf(ctx context.Context, t *tenant, shelf *wire.Shelf, spread bool) (release func(), err error) {
	entries := blobsOn(t, shelf)
	missing, release, err := t.cache.Hold(entries)
	if err != nil {
		return nil, err
	}
	if len(missing) > 0 {
		want := sn.want(t, entries)
		want.From, want.Spread = shelf.GetHolders(), spread
		sn.countArriving(t, missing, +1)
		err = sn.peer.Blobs.Fetch(ctx, want)
		sn.countArriving(t, missing, -1)
	}
	unfetched := &wire.Shelf{Holders: shelf.GetHolders(), Products: &wire.Products{}}
	lack, lacks := errors.AsType[*blobs.LackError](err)
	shelf.GetProducts().Each(t.Subtasks, func(s int, product *wire.Product) {
		// Naming a digest must not get a job what the cache has of another user's.
		if digest := tier.BlobOf(product).Digest; lacks && slices.Contains(lack.Digests, digest) || err == nil && !sn.peer.OwnsProduct(t.Job, digest) {
			unfetched.Products.Add(s, product)
		}
	})
	if len(unfetched.GetProducts().GetSubtasks()) > 0 {
		sn.peer.Log.Debug("cannot fetch a product", "job", t.ID, "error", err)
		sn.tell(t, &wire.FromNode{Kind: &wire.FromNode_Unfetched{Unfetched: unfetched}})
		err = errStarved
	}
	if err != nil {
		release()
		return nil, err
	}
	return release, nil
}

// unpack lays a held product out in a folder.
func (t *tenant) unpack(product *wire.Product, dir string) error {
	blob := tier.BlobOf(product)
	file, err := t.cache.Open(blob.Digest)
	if errors.Is(err, fs.ErrNotExist) {
		return files.ErrDamaged
	} else if err != nil {
		return err
	}
	defer file.Close()
	if err = files.UnpackProduct(file, dir); errors.Is(err, files.ErrBadResult) && t.cache.Check([]files.Entry{blob}) != nil {
		// The copy is dropped, and the next attempt fetches another.
		return files.ErrDamaged
	}
	return err
}
