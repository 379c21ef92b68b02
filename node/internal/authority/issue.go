package authority

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
)

// Found begins a fleet, in which the key is the first admin.
func Found(key crypto.PrivKey, name string, now time.Time) (*Register, error) {
	self, err := peer.IDFromPrivateKey(key)
	if err = errors.Join(err, CheckName(name)); err != nil {
		return nil, err
	}
	first := &Certificate{Subject: string(self), Name: name, Role: Role_ADMIN}
	sealed, err := seal(key, entryDomain, &Entry{UnixNanos: now.UnixNano(), Kind: &Entry_Certificate{Certificate: first}})
	if err != nil {
		return nil, err
	}
	e, err := openEntry(sealed)
	if err != nil {
		return nil, err
	}
	r := NewRegister(e.id)
	return r, r.Add(FromAnyone, sealed)
}

// An Issuer adds to a register in the name of its key.
type Issuer struct {
	*Register
	Key  crypto.PrivKey
	Self peer.ID
}

func (i Issuer) sign(e *Entry) error {
	if err := i.Member(i.Self).Check(); err != nil {
		return err
	}
	e.Under = i.certificateOf(i.Self).id[:]
	sealed, err := seal(i.Key, entryDomain, e)
	if err != nil {
		return err
	}
	return i.Add(FromAnyone, sealed)
}

func (i Issuer) certify(c *Certificate, date time.Time) error {
	return i.sign(&Entry{UnixNanos: date.UnixNano(), Kind: &Entry_Certificate{Certificate: c}})
}

// CheckAdmin refuses an act that is not the issuer's to do.
func (i Issuer) CheckAdmin(act string) error {
	self := i.Member(i.Self)
	if err := self.Check(); err != nil || self.IsAdmin() {
		return err
	}
	return fmt.Errorf("only an admin can %s, and this state folder is that of the %s %s", act, self.Role.Word(), self.Name)
}

// Vouch certifies a key as that of one of the issuing machine's logins, unless it is already. It fails if that user has been revoked.
func (i Issuer) Vouch(login string, key peer.ID, now time.Time) error {
	own := i.certificateOf(i.Self)
	if !slices.ContainsFunc(i.ofKey[key], func(e *entry) bool { return e.issuer == own }) {
		if err := i.certify(&Certificate{Subject: string(key), Name: login, Role: Role_LOGIN}, now); err != nil {
			return err
		}
	}
	return i.Member(key).Check()
}

// Revoked is the outcome of a revocation.
type Revoked struct {
	// Members lost their standing. Survivors were invited by one of those, and keep theirs.
	Members, Survivors []Member
}

// Revoke removes a user, a machine or one key. A name may be one that has only an invitation.
func (i Issuer) Revoke(who string, list Invitations, now time.Time) (Revoked, error) {
	if err := i.CheckAdmin("revoke"); err != nil {
		return Revoked{}, err
	}
	revocation, targets, err := i.targetsOf(who, list.awaits(who, now))
	if err != nil {
		return Revoked{}, err
	}
	if slices.Contains(targets, i.certificateOf(i.Self)) {
		return Revoked{}, fmt.Errorf("%s is this state folder's own certificate, and a fleet needs an admin; have another admin revoke it", who)
	}
	// The date must cover each certificate and invitation, whatever the clock that dated it said.
	date := now.UnixNano()
	for _, target := range targets {
		date = max(date, target.GetUnixNanos())
	}
	for _, inv := range list {
		date = max(date, inv.Made.UnixNano())
	}
	var outcome Revoked
	for _, e := range i.entries {
		switch {
		case e.isLogin() || slices.Contains(targets, e) || !slices.ContainsFunc(e.chain(), func(above *entry) bool { return slices.Contains(targets, above) }):
		case e.GetRevocation() != nil:
			revocation.Survivors = append(revocation.Survivors, e.id[:])
		case i.revocationOf(e) == nil:
			revocation.Survivors = append(revocation.Survivors, e.id[:])
			outcome.Survivors = append(outcome.Survivors, i.describe(e))
		}
	}
	before := i.Members()
	if err := i.sign(&Entry{UnixNanos: date, Kind: &Entry_Revocation{Revocation: revocation}}); err != nil {
		return Revoked{}, err
	}
	for _, was := range before {
		if is := i.Member(was.Key); was.Check() == nil && is.Check() != nil {
			outcome.Members = append(outcome.Members, is)
		}
	}
	return outcome, nil
}

// targetsOf returns the certificates that an admin means by a name or an ID.
func (r *Register) targetsOf(who string, invited bool) (*Revocation, []*entry, error) {
	const fix = "`orthant members` lists them"
	if key, err := peer.Decode(who); err == nil {
		if len(r.ofKey[key]) == 0 {
			return nil, nil, fmt.Errorf("no member has the ID %s; %s", key, fix)
		}
		return &Revocation{Subject: string(key)}, r.ofKey[key], nil
	}
	isUser := invited || len(r.ofUser[who]) > 0 && !strings.HasPrefix(who, machinePrefix)
	machines := r.ofUser[machinePrefix+strings.TrimPrefix(who, machinePrefix)]
	switch {
	case isUser && len(machines) > 0:
		return nil, nil, fmt.Errorf("both a user and a machine are named %s; write user:%[1]s or %s%[1]s", who, machinePrefix)
	case len(machines) > 0:
		key := machines[0].subject()
		if slices.ContainsFunc(machines, func(e *entry) bool { return e.subject() != key }) {
			return nil, nil, fmt.Errorf("several machines are named %s; give the ID of one, as %s", who, fix)
		}
		return &Revocation{Subject: string(key)}, r.ofKey[key], nil
	case isUser:
		return &Revocation{User: who}, r.ofUser[who], nil
	}
	if user, marked := strings.CutPrefix(who, "user:"); marked && len(r.ofUser[user]) > 0 {
		return &Revocation{User: user}, r.ofUser[user], nil
	}
	return nil, nil, fmt.Errorf("no member is named %.80q; %s", who, fix)
}
