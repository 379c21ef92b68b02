package tier

import (
	"github.com/libp2p/go-libp2p/core/peer"
)

// Users is what the certificates of a fleet with an authority say.
type Users interface {
	// UserOf names the user that a key belongs to, even after its revocation. It is empty for a stranger.
	UserOf(peer.ID) string
	// IsAdmin and IsHost are false of a key that has been revoked. A host is a machine or an admin, and may hold any user's work.
	IsAdmin(peer.ID) bool
	IsHost(peer.ID) bool
	// Check says why a key may sign no job or delegation, if that is so. The others also know the short-lived peer of a member's command.
	Check(peer.ID) error
}

// UserOf names the user of a submitter's key. With no authority each key is a user, named by its ID.
func (p *Peer) UserOf(submitter peer.ID) string {
	if p.Users != nil {
		if user := p.Users.UserOf(submitter); user != "" {
			return user
		}
	}
	return submitter.String()
}

// Entrusts reports whether the fleet's authority lets a peer hold a submitter's work. With no authority, the job alone says whom it trusts.
func (p *Peer) Entrusts(holder, submitter peer.ID) bool {
	return p.Users == nil || p.Users.IsHost(holder) || p.UserOf(holder) == p.UserOf(submitter)
}
