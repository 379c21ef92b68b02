// Package authority decides who belongs to a fleet that was made with `init`. Its register of certificates and
// revocations only grows, so two copies are merged by taking all of both. It has no socket, goroutine or clock.
package authority

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"
)

const (
	// MaxCertificates bounds a register. Revocations do not count, so that a full one can still take them.
	MaxCertificates = 50_000
	// MaxLogins is how many logins one machine may vouch for.
	MaxLogins = 5_000
	// MaxDepth bounds a chain of admins who invited one another.
	MaxDepth = 64
	// maxCertificateSize is twice what one takes, so that a full register fits in a message. A revocation may list every entry.
	maxCertificateSize = 600
	maxRevocationSize  = 2 << 20
)

// A Register is one peer's copy of all that the fleet's admins and machines have signed. It is not safe for concurrent
// use, and even Digest writes to it.
//
// Entries are only appended, and callers rely on that when they keep a Len as a position, for Since and Events. So a
// revocation removes nothing: a key's standing is worked out from the entries each time that it is asked for.
type Register struct {
	fleet ID
	// entries are in the order of their arrival. Add refuses one whose issuer it lacks, so each comes after its issuer,
	// and they must be sent and stored in this order.
	entries []*entry
	byID    map[ID]*entry
	// Certificates and revocations, by whom they concern.
	ofKey, againstKey   map[peer.ID][]*entry
	ofUser, againstUser map[string][]*entry
	certificates        int
	// digest is nil after a change.
	digest []byte
}

// NewRegister returns an empty register of a fleet.
func NewRegister(fleet ID) *Register {
	return &Register{
		fleet: fleet, byID: map[ID]*entry{},
		ofKey: map[peer.ID][]*entry{}, againstKey: map[peer.ID][]*entry{}, ofUser: map[string][]*entry{}, againstUser: map[string][]*entry{},
	}
}

// Fleet is the ID of the first admin's certificate.
func (r *Register) Fleet() ID { return r.fleet }

// A Source says where entries come from, which decides how strictly Add checks them.
type Source int

const (
	// FromAnyone brings only what is signed by a member in good standing, or has survived its revocation.
	FromAnyone Source = iota
	// FromHost may also bring the other certificates of a revoked issuer. They give no standing, but without them the
	// two copies' digests would never agree.
	FromHost
	// FromDisk was checked when it was stored.
	FromDisk
)

// ErrVoid is a revocation by an admin that has itself been revoked. A peer that has taken it disagrees with this one for good.
var ErrVoid = errors.New("a revocation is void, since its signer had been revoked")

// Add takes each entry that is new and sound, and returns why the first of the others was not.
func (r *Register) Add(source Source, sealed ...[]byte) (refused error) {
	// A bad disk may spoil an entry or two. More are an attack, and cost much to check.
	const mostSpoilt = 16
	spoilt := 0
	for _, one := range sealed {
		e, err := openEntry(one)
		if err == nil && r.byID[e.id] != nil {
			continue
		}
		if err == nil {
			e.issuer = r.byID[IDFrom(e.GetUnder())]
			err = r.check(e, source)
		}
		if refused = cmp.Or(refused, err); err == nil {
			r.insert(e)
		} else if e == nil || errors.Is(err, errForged) {
			if spoilt++; spoilt == mostSpoilt && source != FromDisk {
				break
			}
		}
	}
	return refused
}

func (r *Register) check(e *entry, source Source) error {
	if err := r.checkRight(e); err != nil || source == FromDisk {
		return err
	}
	switch {
	case r.revokedAbove(e) == nil:
	case e.GetRevocation() != nil:
		return fmt.Errorf("%w: %s", ErrVoid, e.issuer.user())
	case source == FromAnyone:
		return fmt.Errorf("the certificate of its issuer, %s, has been revoked", e.issuer.user())
	}
	return e.checkSignature()
}

// checkRight says why the signer may not sign such an entry.
func (r *Register) checkRight(e *entry) error {
	issuer, certificate := e.issuer.certificate(), e.GetCertificate()
	switch {
	case e.id == r.fleet && certificate.GetRole() == Role_ADMIN:
		return nil
	case issuer == nil || peer.ID(issuer.GetSubject()) != e.signer:
		return errors.New("a certificate or revocation does not chain to this fleet's authority")
	case certificate.GetRole() == Role_LOGIN:
		if !issuer.GetLogins() {
			return fmt.Errorf("%s may not vouch for logins", e.issuer.user())
		}
		if e.issuer.issued >= MaxLogins {
			return fmt.Errorf("%s has vouched for %d logins, which is the limit", e.issuer.user(), MaxLogins)
		}
	case issuer.GetRole() != Role_ADMIN:
		return fmt.Errorf("%s is no admin", e.issuer.user())
	case e.GetRevocation() != nil:
		return nil
	}
	switch {
	case r.certificates >= MaxCertificates:
		return fmt.Errorf("the fleet has %d certificates, which is the limit", MaxCertificates)
	case len(e.chain()) > MaxDepth:
		return fmt.Errorf("a chain of %d admins who invited one another is the limit; have an earlier one invite", MaxDepth)
	}
	return certificate.check()
}

func (r *Register) insert(e *entry) {
	r.entries, r.byID[e.id], r.digest = append(r.entries, e), e, nil
	if e.issuer != nil {
		e.issuer.issued++
	}
	switch revocation := e.GetRevocation(); {
	case revocation == nil:
		r.certificates++
		r.ofKey[e.subject()] = append(r.ofKey[e.subject()], e)
		r.ofUser[e.user()] = append(r.ofUser[e.user()], e)
	case revocation.GetUser() != "":
		r.againstUser[revocation.GetUser()] = append(r.againstUser[revocation.GetUser()], e)
	default:
		key := peer.ID(revocation.GetSubject())
		r.againstKey[key] = append(r.againstKey[key], e)
	}
}

// Len grows with each entry. It is a place in this copy's order, for Since and Events.
func (r *Register) Len() int { return len(r.entries) }

// Since returns the entries that came after the first n.
func (r *Register) Since(n int) [][]byte { return sealedOf(r.entries[n:]) }

// Digest is the same for two copies with the same entries, in any order.
func (r *Register) Digest() []byte {
	if r.digest == nil {
		ids := r.IDs()
		slices.SortFunc(ids, bytes.Compare)
		sum := sha256.Sum256(slices.Concat(ids...))
		r.digest = sum[:]
	}
	return r.digest
}

// IDs lists the entries, for another copy's Beyond.
func (r *Register) IDs() [][]byte {
	ids := make([][]byte, len(r.entries))
	for i, e := range r.entries {
		ids[i] = e.id[:]
	}
	return ids
}

// Beyond returns the entries that a copy with these IDs lacks.
func (r *Register) Beyond(ids [][]byte) [][]byte {
	has := map[*entry]bool{}
	for _, id := range ids {
		has[r.byID[IDFrom(id)]] = true
	}
	return sealedOf(slices.DeleteFunc(slices.Clone(r.entries), func(e *entry) bool { return has[e] }))
}

// Chain returns a key's certificate, preceded by those of the issuers above it.
func (r *Register) Chain(key peer.ID) [][]byte { return sealedOf(r.certificateOf(key).chain()) }

// Proof is Chain, and then the same for the key's revocation if it has one.
func (r *Register) Proof(key peer.ID) [][]byte {
	certificate := r.certificateOf(key)
	if certificate == nil {
		return nil
	}
	return sealedOf(slices.Concat(certificate.chain(), r.revocationOf(certificate).chain()))
}

// chain returns the entry, preceded by the issuers above it.
func (e *entry) chain() (chain []*entry) {
	for ; e != nil; e = e.issuer {
		chain = append(chain, e)
	}
	slices.Reverse(chain)
	return chain
}

func sealedOf(entries []*entry) [][]byte {
	sealed := make([][]byte, len(entries))
	for i, e := range entries {
		sealed[i] = e.sealed
	}
	return sealed
}
