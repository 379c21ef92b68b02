package authority

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
)

var noon = time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)

// A member is a key with its own copy of the register.
type member struct {
	Issuer
	tb   testing.TB
	list Invitations
}

func newKey(tb testing.TB, seed int) (crypto.PrivKey, peer.ID) {
	key, _, err := crypto.GenerateEd25519Key(rand.NewChaCha8([32]byte{byte(seed), byte(seed >> 8)}))
	must(tb, err)
	id, err := peer.IDFromPrivateKey(key)
	must(tb, err)
	return key, id
}

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func wantError(tb testing.TB, err error, words string) {
	tb.Helper()
	if err == nil || !strings.Contains(err.Error(), words) {
		tb.Errorf("got %v, want an error with %q", err, words)
	}
}

func founder(tb testing.TB) *member {
	key, id := newKey(tb, 0)
	register, err := Found(key, "first", noon)
	must(tb, err)
	return &member{Issuer: Issuer{register, key, id}, tb: tb}
}

func (m *member) invite(role Role, name string, now time.Time) (secret []byte) {
	secret = []byte(name + now.String() + string(rune(len(m.list))))
	var err error
	m.list, err = m.Invite(m.list, Invitation{Hash: HashSecret(secret), Role: role, Name: name, Logins: role == Role_MACHINE, Made: now, Expires: now.Add(time.Hour), Uses: 1})
	must(m.tb, err)
	return secret
}

func (m *member) redeem(secret []byte, seed int, now time.Time) (*member, error) {
	key, id := newKey(m.tb, seed)
	list, certify, err := m.Spend(m.list, secret, id, "lab 1", now)
	if err != nil {
		return nil, err
	}
	m.list = list
	must(m.tb, certify())
	joined := &member{Issuer: Issuer{NewRegister(m.Fleet()), key, id}, tb: m.tb}
	must(m.tb, joined.Add(FromHost, m.Since(0)...))
	return joined, nil
}

func (m *member) admit(role Role, name string, seed int) *member {
	m.tb.Helper()
	joined, err := m.redeem(m.invite(role, name, noon), seed, noon)
	must(m.tb, err)
	return joined
}

func (m *member) hear(from *member) error {
	source := FromAnyone
	if m.Member(from.Self).IsHost() {
		source = FromHost
	}
	return m.Add(source, from.Beyond(m.IDs())...)
}

func (m *member) revoke(who string) Revoked {
	m.tb.Helper()
	outcome, err := m.Revoke(who, m.list, noon)
	must(m.tb, err)
	return outcome
}

func (m *member) wantStanding(good bool, others ...*member) {
	m.tb.Helper()
	for _, other := range others {
		if got := m.Member(other.Self); (got.Check() == nil) != good {
			m.tb.Errorf("%s: %v", other.Member(other.Self).User, got.Check())
		}
	}
}

func TestATokenSaysWhyItDoesNotWork(t *testing.T) {
	admin := founder(t)
	secret := admin.invite(Role_USER, "user", noon)
	_, err := admin.redeem(secret, 1, noon.Add(time.Hour))
	wantError(t, err, "expired")
	_, err = admin.redeem(append(slices.Clone(secret), 'x'), 1, noon)
	wantError(t, err, "altered")
	_, err = admin.redeem(secret, 0, noon)
	wantError(t, err, "that of the admin first")
	for range 2 { // the first answer may be lost
		_, err = admin.redeem(secret, 1, noon)
		must(t, err)
	}
	if admin.Len() != 2 {
		t.Errorf("%d entries for two members", admin.Len())
	}
	_, err = admin.redeem(secret, 2, noon)
	wantError(t, err, "spent")

	open := admin.invite(Role_USER, "late", noon.Add(time.Minute)) // the clock is then put back
	admin.revoke("late")
	_, err = admin.redeem(open, 3, noon)
	wantError(t, err, "revoked")
}

func TestNamesCannotBeConfused(t *testing.T) {
	admin := founder(t)
	admin.admit(Role_USER, strings.Repeat("x", MaxName), 4)
	for _, name := range []string{"", "-x", "a b", "machine:lab", "a\x1b", "First", strings.Repeat("x", MaxName+1), admin.Self.String()} {
		if _, err := admin.Invite(nil, Invitation{Role: Role_USER, Name: name}); err == nil {
			t.Errorf("%q was taken as a name", name)
		}
	}
	one, two, user := admin.admit(Role_MACHINE, "", 1), admin.admit(Role_MACHINE, "", 2), admin.admit(Role_USER, "lab-1", 3)
	if got := []string{admin.Member(one.Self).User, admin.Member(two.Self).User, admin.Member(user.Self).User}; !slices.Equal(got, []string{"machine:lab-1", "machine:lab-1-2", "lab-1"}) {
		t.Errorf("the users are %q", got)
	}
	_, err := admin.Revoke("lab-1", nil, noon)
	wantError(t, err, "user:lab-1 or machine:lab-1")
	admin.revoke("user:lab-1")
	admin.revoke("lab-1-2")
	admin.wantStanding(false, user, two)
	admin.wantStanding(true, one)
}

func TestARevokedUserLosesEveryDeviceUntilInvitedAgain(t *testing.T) {
	admin := founder(t)
	laptop, desktop, other := admin.admit(Role_USER, "user", 1), admin.admit(Role_USER, "user", 2), admin.admit(Role_USER, "other", 3)
	machine := admin.admit(Role_MACHINE, "", 4)
	_, login := newKey(t, 5)
	must(t, machine.Vouch("user", login, noon.Add(time.Hour)))
	must(t, admin.hear(machine))

	// This admin's clock is behind the one that dated the certificates.
	outcome, err := admin.Revoke("user", nil, noon.Add(-time.Hour))
	if must(t, err); len(outcome.Members) != 3 {
		t.Errorf("revoked %+v", outcome.Members)
	}
	must(t, machine.hear(admin))
	machine.wantStanding(false, laptop, desktop)
	machine.wantStanding(true, other)
	wantError(t, machine.Vouch("user", login, noon.Add(2*time.Hour)), "revoked by first")
	wantError(t, machine.Vouch("other", laptop.Self, noon.Add(2*time.Hour)), "revoked by first")

	_, err = admin.redeem(admin.invite(Role_USER, "user", noon), 1, noon)
	must(t, err)
	must(t, machine.hear(admin))
	machine.wantStanding(true, laptop)
	machine.wantStanding(false, desktop)
	must(t, machine.Vouch("user", login, noon))

	admin.revoke(machine.Self.String())
	wantError(t, admin.Member(login).Check(), "revoked")
}

func TestARevokedAdminLeavesItsInviteesAndCanDoNoMore(t *testing.T) {
	first := founder(t)
	second, machine, stale := first.admit(Role_ADMIN, "second", 1), first.admit(Role_MACHINE, "", 2), first.admit(Role_MACHINE, "", 6)
	earlier := first.admit(Role_USER, "earlier", 7)
	open := first.invite(Role_USER, "open", noon)
	first.revoke("earlier")
	must(t, second.hear(first))
	_, err := first.Revoke("first", nil, noon)
	wantError(t, err, "another admin")
	if outcome := second.revoke("first"); len(outcome.Members) != 1 || len(outcome.Survivors) != 3 {
		t.Errorf("got %+v", outcome)
	}
	must(t, machine.hear(second))

	// The first has not heard, and goes on. It chooses its own dates.
	accomplice := first.admit(Role_ADMIN, "accomplice", 3)
	self, err := first.redeem(first.invite(Role_ADMIN, "first", noon.Add(time.Hour)), 4, noon)
	must(t, err)
	accomplice.revoke("second")
	first.revoke("second")
	for _, from := range []*member{first, accomplice, self} {
		wantError(t, machine.hear(from), "revoked")
	}
	// A machine that was off believes the first, and passes it on.
	must(t, stale.hear(first))
	if err := machine.hear(stale); !errors.Is(err, ErrVoid) {
		t.Errorf("got %v", err)
	}
	newcomer := second.admit(Role_USER, "newcomer", 5)
	must(t, machine.hear(newcomer))
	machine.wantStanding(true, second, machine, newcomer)
	machine.wantStanding(false, first, accomplice, self, earlier)

	// A copy that hears of the first's revocation before the rest still takes what the first had revoked.
	late := NewRegister(first.Fleet())
	must(t, late.Add(FromAnyone, slices.Concat(second.Proof(first.Self), second.Proof(earlier.Self)[2:])...))
	if len(late.againstUser["earlier"]) != 1 {
		t.Error("an earlier revocation has been lost")
	}

	back, err := second.redeem(second.invite(Role_ADMIN, "first", noon), 0, noon)
	must(t, err)
	back.list = first.list
	_, err = back.redeem(open, 8, noon)
	wantError(t, err, "revoked by second")
}

func TestOnlyTheRightKeysCanSign(t *testing.T) {
	admin := founder(t)
	user, machine := admin.admit(Role_USER, "user", 1), admin.admit(Role_MACHINE, "", 2)
	strangerKey, stranger := newKey(t, 3)
	certificate := func(role Role) isEntry_Kind {
		return &Entry_Certificate{Certificate: &Certificate{Subject: string(stranger), Name: "first", Role: role}}
	}
	revocation := &Entry_Revocation{Revocation: &Revocation{User: "first"}}
	padded := &Certificate{Subject: string(stranger), Name: "login", Role: Role_LOGIN}
	padded.ProtoReflect().SetUnknown(bytes.Repeat([]byte{15 << 3, 1}, maxCertificateSize))
	under := func(m *member) []byte { return m.certificateOf(m.Self).id[:] }
	for name, c := range map[string]struct {
		key   crypto.PrivKey
		entry *Entry
	}{
		"a second founder":           {strangerKey, &Entry{Kind: certificate(Role_ADMIN)}},
		"under another's name":       {strangerKey, &Entry{Under: under(admin), Kind: certificate(Role_USER)}},
		"a user who invites":         {user.Key, &Entry{Under: under(user), Kind: certificate(Role_USER)}},
		"a user who vouches":         {user.Key, &Entry{Under: under(user), Kind: certificate(Role_LOGIN)}},
		"a user who revokes":         {user.Key, &Entry{Under: under(user), Kind: revocation}},
		"a machine that makes admin": {machine.Key, &Entry{Under: under(machine), Kind: certificate(Role_ADMIN)}},
		"a machine that revokes":     {machine.Key, &Entry{Under: under(machine), Kind: revocation}},
		"a padded login":             {machine.Key, &Entry{Under: under(machine), Kind: &Entry_Certificate{Certificate: padded}}},
		"an entry of no kind":        {admin.Key, &Entry{Under: under(admin)}},
	} {
		sealed, err := seal(c.key, entryDomain, c.entry)
		if must(t, err); admin.Add(FromHost, sealed) == nil {
			t.Errorf("took %s", name)
		}
	}
	sealed, err := seal(admin.Key, deputyDomain, &Entry{Under: under(admin), Kind: certificate(Role_USER)})
	if must(t, err); !errors.Is(admin.Add(FromHost, sealed), errForged) {
		t.Error("took a signature from another domain")
	}

	deputy, err := Deputize(user.Key, stranger)
	must(t, err)
	if key, _ := Principal(stranger, deputy); key != user.Self {
		t.Errorf("the deputy is %s's", key)
	}
	_, err = Principal(machine.Self, deputy)
	wantError(t, err, "no right")
}

// Admins invite and revoke, also one another, while hosts meet at random and clocks disagree.
func TestRegistersAgreeAmongRandomFaults(t *testing.T) {
	for seed := range uint64(12) {
		random := rand.New(rand.NewPCG(seed, 0))
		first := founder(t)
		witness := first.admit(Role_MACHINE, "", 1) // it is never revoked by name, and keeps the others in touch
		hosts, ended := []*member{first, witness}, map[*member]map[ID]bool{}
		meet := func(a, b *member) {
			if a.Member(b.Self).RevokedBy == "" && b.Member(a.Self).RevokedBy == "" {
				_, _ = a.hear(b), b.hear(a) // what is refused is judged at the end
			}
		}
		for step := range 40 {
			at, other := hosts[random.IntN(len(hosts))], hosts[random.IntN(len(hosts))]
			now := noon.Add(time.Duration(step+random.IntN(20)) * time.Second)
			name := string(rune('a' + random.IntN(4)))
			switch act := random.IntN(5); {
			case act < 2 || !at.Member(at.Self).IsAdmin():
				meet(at, other)
			case act < 4:
				role := []Role{Role_USER, Role_MACHINE, Role_ADMIN}[random.IntN(3)]
				joined, err := at.redeem(at.invite(role, name, now), 2+step, now)
				if must(t, err); role != Role_USER {
					hosts = append(hosts, joined)
				}
			default:
				before := at.Members()
				outcome, err := at.Revoke(name, nil, now)
				for _, was := range before {
					// A login apart, only the named user loses anything, whoever invited the others.
					if lost := was.Check() == nil && at.Member(was.Key).Check() != nil; lost != (err == nil && was.User == name && was.Check() == nil) {
						t.Fatalf("seed %d: revoking %s gave %+v, and %s lost its standing: %v", seed, name, outcome, was.User, lost)
					}
				}
			}
			for _, host := range []*member{at, other} {
				if ended[host] == nil {
					ended[host] = map[ID]bool{}
				}
				for _, e := range host.entries {
					revoked := e.certificate() != nil && host.revocationOf(e) != nil
					if ended[host][e.id] && !revoked {
						t.Fatalf("seed %d: a certificate of %s came back", seed, e.user())
					}
					ended[host][e.id] = revoked
				}
			}
		}
		for range 2 {
			for _, host := range hosts {
				meet(witness, host)
			}
		}
		for _, host := range hosts {
			if !witness.Member(host.Self).IsHost() || !host.Member(witness.Self).IsHost() {
				continue
			}
			// They may differ only in what an admin revoked while it was being revoked itself.
			agree := true
			for _, pair := range [][2]*member{{host, witness}, {witness, host}} {
				for _, sealed := range pair[0].Beyond(pair[1].IDs()) {
					if agree = false; !errors.Is(pair[1].Add(FromHost, sealed), ErrVoid) {
						t.Errorf("seed %d: an entry that is not void has not been passed on", seed)
					}
				}
			}
			if agree != bytes.Equal(host.Digest(), witness.Digest()) || agree && !slices.Equal(host.Members(), witness.Members()) {
				t.Errorf("seed %d: %s has\n%+v, and the witness\n%+v", seed, host.Member(host.Self).User, host.Members(), witness.Members())
			}
		}
	}
}

// Nothing that a key without a certificate can write adds to a register.
func FuzzEntry(f *testing.F) {
	admin := founder(f)
	admin.admit(Role_MACHINE, "", 1)
	admin.revoke("lab-1")
	for _, sealed := range admin.Since(0) {
		f.Add(sealed)
	}
	f.Fuzz(func(t *testing.T, sealed []byte) {
		before := admin.Len()
		if _ = admin.Add(FromHost, sealed); admin.Len() != before {
			t.Fatal("an entry was forged")
		}
		if key, _ := Principal(admin.Self, sealed); len(sealed) > 0 && key != "" {
			t.Fatal("a deputy was forged")
		}
		damaged := NewRegister(admin.Fleet())
		_ = damaged.Add(FromDisk, append(admin.Since(0), sealed)...)
		if len(damaged.Members()) < 2 || len(damaged.Events(0)) != damaged.Len() {
			t.Fatal("one entry on disk spoilt the others")
		}
	})
}
