package authority

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
)

// A Member is what the register says of one key.
type Member struct {
	Key peer.ID
	// User is Name, with a prefix if the member is a machine.
	Name, User string
	Role       Role
	Logins     bool
	// Issuer is empty for the first admin.
	Issuer string
	Issued time.Time
	// RevokedBy is empty while the member is in good standing.
	RevokedBy string
	Revoked   time.Time
}

// ErrStranger is the standing of a key that has no certificate.
var ErrStranger = errors.New("it has no certificate of this fleet; get a token from an admin's `orthant invite`, and join with that")

// Check says why the key may do nothing in the fleet, if that is so.
func (m Member) Check() error {
	switch {
	case m.Role == Role_NO_ROLE:
		return ErrStranger
	case m.RevokedBy != "":
		return fmt.Errorf("the certificate of %s was revoked by %s on %s; only a new invitation lets it in again", m.User, m.RevokedBy, m.Revoked.UTC().Format(time.DateOnly))
	}
	return nil
}

// IsAdmin is false once the member has been revoked.
func (m Member) IsAdmin() bool { return m.Role == Role_ADMIN && m.RevokedBy == "" }

// IsHost reports whether the member may run, manage and keep any user's work.
func (m Member) IsHost() bool { return m.IsAdmin() || m.Role == Role_MACHINE && m.RevokedBy == "" }

// Member describes a key. A stranger has Role_NO_ROLE.
func (r *Register) Member(key peer.ID) Member {
	if certificate := r.certificateOf(key); certificate != nil {
		return r.describe(certificate)
	}
	return Member{Key: key}
}

// Members lists each key once, by user and then oldest first.
func (r *Register) Members() []Member {
	members := make([]Member, 0, len(r.ofKey))
	for key := range r.ofKey {
		members = append(members, r.Member(key))
	}
	slices.SortFunc(members, func(a, b Member) int {
		return cmp.Or(cmp.Compare(a.User, b.User), a.Issued.Compare(b.Issued), cmp.Compare(a.Key, b.Key))
	})
	return members
}

func (r *Register) describe(e *entry) Member {
	c := e.certificate()
	m := Member{Key: e.subject(), Name: c.GetName(), User: e.user(), Role: c.GetRole(), Logins: c.GetLogins(), Issuer: e.issuer.user(), Issued: e.time()}
	if revocation := r.revocationOf(e); revocation != nil {
		m.RevokedBy, m.Revoked = revocation.issuer.user(), revocation.time()
	}
	return m
}

// certificateOf returns the one of a key's certificates that counts: one that an admin signed before a login's, then
// one that is not revoked, then the newest. So a machine cannot rename a key or bring one back. Ties go by ID, so that
// all copies of the register choose the same.
func (r *Register) certificateOf(key peer.ID) *entry {
	if len(r.ofKey[key]) == 0 {
		return nil
	}
	weight := func(e *entry) (weight int) {
		if !e.isLogin() {
			weight = 2
		}
		if r.revocationOf(e) == nil {
			weight++
		}
		return weight
	}
	return slices.MaxFunc(r.ofKey[key], func(a, b *entry) int {
		return cmp.Or(cmp.Compare(weight(a), weight(b)), cmp.Compare(a.GetUnixNanos(), b.GetUnixNanos()), bytes.Compare(a.id[:], b.id[:]))
	})
}

// revocationOf returns a revocation that ends a certificate, or nil.
func (r *Register) revocationOf(certificate *entry) *entry {
	if direct := r.against(certificate); len(direct) > 0 {
		return direct[0]
	}
	return r.revokedAbove(certificate)
}

// against returns the revocations that name a certificate's key or user, and are no older than it.
func (r *Register) against(certificate *entry) []*entry {
	ofKey, ofUser := r.againstKey[certificate.subject()], r.againstUser[certificate.user()]
	if len(ofKey)+len(ofUser) == 0 {
		return nil
	}
	if !certificate.isLogin() {
		return slices.DeleteFunc(slices.Concat(ofKey, ofUser), func(e *entry) bool { return e.GetUnixNanos() < certificate.GetUnixNanos() })
	}
	// A machine could give a login any date. So a user's logins come back only when an admin has invited the user again.
	if slices.ContainsFunc(r.ofUser[certificate.user()], func(e *entry) bool { return !e.isLogin() && r.revocationOf(e) == nil }) {
		return ofKey
	}
	return slices.Concat(ofKey, ofUser)
}

// revokedAbove returns a revocation of one of the issuers above an entry, unless it lists the entry, or an issuer in
// between, as a survivor.
func (r *Register) revokedAbove(e *entry) *entry {
	for issuer := e.issuer; issuer != nil; issuer = issuer.issuer {
		for _, revocation := range r.against(issuer) {
			spared := false
			for below := e; below != issuer && !spared; below = below.issuer {
				spared = slices.ContainsFunc(revocation.GetRevocation().GetSurvivors(), func(id []byte) bool { return IDFrom(id) == below.id })
			}
			if !spared {
				return revocation
			}
		}
	}
	return nil
}

// An Event is an entry, for the log.
type Event struct {
	// Member has only the user, or the key and its user, in a revocation.
	Member  Member
	Revokes bool
	By      string
}

// Events describes the entries that came after the first n.
func (r *Register) Events(n int) (events []Event) {
	for _, e := range r.entries[n:] {
		event := Event{By: e.issuer.user(), Revokes: e.GetRevocation() != nil}
		switch revocation := e.GetRevocation(); {
		case revocation == nil:
			event.Member = r.describe(e)
		case revocation.GetUser() != "":
			event.Member.User = revocation.GetUser()
		default:
			event.Member = r.Member(peer.ID(revocation.GetSubject()))
		}
		events = append(events, event)
	}
	return events
}

func (e *entry) certificate() *Certificate {
	if e == nil {
		return nil
	}
	return e.GetCertificate()
}

func (e *entry) subject() peer.ID { return peer.ID(e.certificate().GetSubject()) }
func (e *entry) user() string     { return userName(e.certificate().GetRole(), e.certificate().GetName()) }
func (e *entry) isLogin() bool    { return e.certificate().GetRole() == Role_LOGIN }
func (e *entry) time() time.Time  { return time.Unix(0, e.GetUnixNanos()) }
