package servicenode

import (
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/orthant/orthant/node/internal/executor"
)

// Expel ends the jobs of submitters who are no longer members. Their commands get the usual grace, and not the one that they asked for.
func (sn *Service) Expel(revoked func(submitter peer.ID) bool) {
	sn.update(func() {
		for key, t := range sn.jobs {
			if !revoked(t.Submitter) {
				continue
			}
			// With no link, nothing can give the lease back.
			t.link.Close()
			t.link = nil
			sn.node.Unlink(key)
			for _, run := range t.attempts {
				run.lease.Extend(executor.Terms{})
			}
			sn.node.Close(key)
		}
	})
}
