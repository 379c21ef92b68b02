package wire

import (
	"crypto/sha256"
	"slices"

	"github.com/orthant/orthant/scheduler/job"
)

// MaxProducts is how many subtasks' products one message lists.
const MaxProducts = 1024

// Checked returns a product with nothing more in it than a product has, or nil if it cannot be one.
func (x *Product) Checked() *Product {
	const beyondAnyDisk = 1 << 46
	if len(x.GetDigest()) != sha256.Size || len(x.GetFingerprint()) != sha256.Size || x.GetSize() <= 0 || x.GetSize() > beyondAnyDisk {
		return nil
	}
	return &Product{Digest: x.GetDigest(), Size: x.GetSize(), Fingerprint: x.GetFingerprint()}
}

// Same reports whether two products are one blob.
func (x *Product) Same(other *Product) bool { return slices.Equal(x.GetDigest(), other.GetDigest()) }

// Add appends a subtask's product.
func (x *Products) Add(subtask int, product *Product) {
	x.Subtasks, x.Products = append(x.Subtasks, uint32(subtask)), append(x.Products, product)
}

// Each visits the products that can be ones, of the subtasks below a count.
func (x *Products) Each(subtasks int, visit func(subtask int, product *Product)) {
	for i, product := range x.GetProducts()[:min(len(x.GetProducts()), len(x.GetSubtasks()))] {
		if s := int64(x.GetSubtasks()[i]); s < int64(subtasks) && product.Checked() != nil {
			visit(int(s), product)
		}
	}
}

// Add says that a node has bytes which a subtask needs.
func (x *Whereabouts) Add(subtask int, holder job.Peer, bytes int64) {
	at := slices.Index(x.GetNodes(), string(holder))
	if at < 0 {
		at, x.Nodes = len(x.GetNodes()), append(x.Nodes, string(holder))
	}
	x.Subtasks, x.Sizes, x.Holders = append(x.Subtasks, uint32(subtask)), append(x.Sizes, bytes), append(x.Holders, uint32(at))
}

// Each visits what was added.
func (x *Whereabouts) Each(visit func(subtask int, holder job.Peer, bytes int64)) {
	for i := range min(len(x.GetSubtasks()), len(x.GetSizes()), len(x.GetHolders())) {
		if at := int64(x.GetHolders()[i]); at < int64(len(x.GetNodes())) {
			visit(int(x.GetSubtasks()[i]), job.Peer(x.GetNodes()[at]), x.GetSizes()[i])
		}
	}
}
