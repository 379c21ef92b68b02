package tier

import (
	"github.com/orthant/orthant/node/internal/files"
	"github.com/orthant/orthant/node/internal/jobs/spec"
	"github.com/orthant/orthant/node/internal/jobs/wire"
)

// BlobOf names a product as the cache knows it.
func BlobOf(product *wire.Product) files.Entry {
	blob := files.Entry{Size: product.GetSize()}
	copy(blob.Digest[:], product.GetDigest())
	return blob
}

// OwnsProduct reports whether the cache has a blob that is a product of some job of a job's user.
func (p *Peer) OwnsProduct(j *spec.Job, digest files.Digest) bool {
	file, err := p.CacheOf(j).Open(digest)
	if err != nil {
		return false
	}
	defer file.Close()
	return files.OwnedBy(file, p.Author(j))
}
