package state

import (
	"errors"
	"fmt"

	"github.com/gofrs/flock"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/orthant/orthant/node/internal/authority"
)

const (
	// MemberFile is there if the folder belongs to a fleet with an authority.
	MemberFile      = "member.json"
	memberLockFile  = "member.lock"
	invitationsFile = "invitations.json"
)

// Membership is a folder's place in a fleet with an authority.
type Membership struct {
	// SwarmKey is that of the fleet to which the other fields belong.
	SwarmKey []byte `json:"swarm_key"`
	Fleet    []byte `json:"fleet"`
	// Entries are the register's certificates and revocations.
	Entries [][]byte `json:"entries"`
	// Redeemed has the hashes of the secrets of the tokens that this folder has used.
	Redeemed [][]byte `json:"redeemed,omitempty"`
	// Hosts are those that commands last met. A folder with no peer has no other book.
	Hosts []peer.AddrInfo `json:"hosts,omitempty"`
}

type storedMembership struct {
	header
	*Membership
}

// Membership returns nil for a folder that has none.
func (f Folder) Membership() (*Membership, error) {
	stored, err := readJSON[storedMembership](f, MemberFile)
	if err == nil && stored.Version != 0 && (stored.Membership == nil || len(stored.SwarmKey) != swarmKeySize) {
		err = fmt.Errorf("%s is %w: it has no swarm key", f.Path(MemberFile), ErrDamaged)
	}
	if errors.Is(err, ErrDamaged) {
		err = fmt.Errorf("%w; restore the file, or delete it and join with a new token", err)
	}
	if err != nil {
		return nil, err
	}
	return stored.Membership, nil
}

// ChangeMembership stores what change makes of the present membership, which may be nil. If change returns nil, nothing
// is stored. The peer and commands beside it may all call it: it holds a lock of its own from the read to the write, so
// none loses another's change.
func (f Folder) ChangeMembership(change func(*Membership) (*Membership, error)) error {
	lock := flock.New(f.Path(memberLockFile))
	if err := lock.Lock(); err != nil {
		return f.cannotLock(memberLockFile, err)
	}
	defer lock.Close()
	membership, err := f.Membership()
	if err == nil {
		membership, err = change(membership)
	}
	if err != nil || membership == nil {
		return err
	}
	return writeJSON(f, MemberFile, storedMembership{header{version}, membership})
}

type storedInvitations struct {
	header
	Invitations authority.Invitations `json:"invitations"`
}

// Invitations returns those that the folder's admin has made.
func (f Folder) Invitations() (authority.Invitations, error) {
	stored, err := readJSON[storedInvitations](f, invitationsFile)
	if errors.Is(err, ErrDamaged) {
		err = fmt.Errorf("%w; delete the file, which voids the tokens that are still open", err)
	}
	return stored.Invitations, err
}

// SaveInvitations replaces the saved invitations. The caller holds the folder's lock.
func (f Folder) SaveInvitations(list authority.Invitations) error {
	return writeJSON(f, invitationsFile, storedInvitations{header{version}, list})
}
