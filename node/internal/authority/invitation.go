package authority

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
)

// remembered is how long an invitation is kept after it expires, to tell its bearer that it has.
const remembered = 90 * 24 * time.Hour

// An Invitation is its issuer's note of a token. It is stored as JSON.
type Invitation struct {
	// Hash is the SHA-256 of the secret, which only the token has.
	Hash []byte `json:"hash"`
	Role Role   `json:"role"`
	// Name is empty for a machine, which brings its own.
	Name    string    `json:"name,omitempty"`
	Logins  bool      `json:"logins,omitempty"`
	Made    time.Time `json:"made"`
	Expires time.Time `json:"expires"`
	Uses    int       `json:"uses"`
	UsedBy  []peer.ID `json:"used_by,omitempty"`
}

// Invitations are those of one issuer. Invite and Spend return a new list and leave the old one as it is, so that a
// change counts only once it is stored.
type Invitations []Invitation

// HashSecret returns what stands for a secret on disk.
func HashSecret(secret []byte) []byte {
	sum := sha256.Sum256(secret)
	return sum[:]
}

// awaits reports whether a name can still be claimed.
func (list Invitations) awaits(name string, now time.Time) bool {
	return slices.ContainsFunc(list, func(inv Invitation) bool {
		return inv.Name == name && name != "" && len(inv.UsedBy) < inv.Uses && now.Before(inv.Expires)
	})
}

// Invite adds an invitation that was made just now, and drops those that expired long ago.
func (i Issuer) Invite(list Invitations, inv Invitation) (Invitations, error) {
	if err := i.CheckAdmin("invite"); err != nil {
		return nil, err
	}
	if inv.Role != Role_MACHINE {
		if err := CheckName(inv.Name); err != nil {
			return nil, err
		}
	}
	if _, known := i.ofUser[inv.Name]; !known {
		for user := range i.ofUser {
			if strings.EqualFold(user, inv.Name) {
				return nil, fmt.Errorf("the fleet has a user %s, from whom %s differs only in case; write it the same way, or choose another name", user, inv.Name)
			}
		}
	}
	list = slices.DeleteFunc(slices.Clone(list), func(old Invitation) bool { return inv.Made.Sub(old.Expires) > remembered })
	// The certificate will have the invitation's date. So that must be later than every known revocation, whatever the
	// clocks said, or one of them could void it.
	for _, e := range i.entries {
		if e.GetRevocation() != nil && !inv.Made.After(e.time()) {
			inv.Made = e.time().Add(time.Nanosecond)
		}
	}
	return append(list, inv), nil
}

// Spend uses up one use of an invitation for a key. The caller must store spent before it calls certify, or a crash
// between the two would let the token be used once more. The same key may come again, in case the answer was lost.
func (i Issuer) Spend(list Invitations, secret []byte, key peer.ID, wantedName string, now time.Time) (spent Invitations, certify func() error, err error) {
	const fix = "ask an admin for a new one"
	at := slices.IndexFunc(list, func(inv Invitation) bool { return bytes.Equal(inv.Hash, HashSecret(secret)) })
	if at < 0 {
		return nil, nil, errors.New("the token was altered, or its issuer no longer has it; " + fix)
	}
	inv, known := list[at], i.Member(key)
	again := slices.Contains(inv.UsedBy, key)
	c := &Certificate{Subject: string(key), Name: inv.Name, Role: inv.Role, Logins: inv.Logins}
	if inv.Role == Role_MACHINE {
		c.Name = i.freeMachineName(machineName(wantedName), known)
	}
	// A revocation of the token's bearer or of its issuer voids the token, even if that member has been invited again
	// since.
	var revoked []*entry
	for _, party := range []*Certificate{c, i.certificateOf(i.Self).certificate()} {
		revoked = append(revoked, i.against(&entry{Entry: &Entry{UnixNanos: inv.Made.UnixNano(), Kind: &Entry_Certificate{Certificate: party}}})...)
	}
	switch {
	case len(revoked) > 0:
		return nil, nil, fmt.Errorf("the token has been revoked by %s; %s", revoked[0].issuer.user(), fix)
	case !again && len(inv.UsedBy) >= inv.Uses:
		return nil, nil, errors.New("the token is spent: it has already been used; " + fix)
	case !again && !now.Before(inv.Expires):
		return nil, nil, fmt.Errorf("the token expired at %s; %s", inv.Expires.UTC().Format(time.RFC3339), fix)
	case known.Role != Role_NO_ROLE && known.User != userName(c.GetRole(), c.GetName()):
		// Its jobs would pass to another user.
		return nil, nil, fmt.Errorf("this state folder's key is that of the %s %s; join with another folder, by --dir", known.Role.Word(), known.Name)
	}
	if spent = slices.Clone(list); !again {
		spent[at].UsedBy = append(slices.Clone(inv.UsedBy), key)
	}
	return spent, func() error { return i.certify(c, inv.Made) }, nil
}

// freeMachineName adds a number to a name that another machine has. A machine that joins again keeps its own.
func (r *Register) freeMachineName(wanted string, known Member) string {
	if known.Role == Role_MACHINE {
		return known.Name
	}
	name := wanted
	for n := 2; len(r.ofUser[machinePrefix+name]) > 0; n++ {
		name = fmt.Sprintf("%s-%d", wanted, n)
	}
	return name
}
