package spec

import (
	"strings"
	"testing"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"github.com/orthant/orthant/node/internal/jobs/wire"
)

type keeperKey struct {
	crypto.PrivKey
	seat *wire.Seat
}

// keptJob is taken by the first of four peers, and trusts all but the last.
func keptJob(t *testing.T, id string) (j *Job, peers []keeperKey) {
	draft := &wire.Job{Version: 1, Id: id, Tasks: []*wire.Task{{Command: []string{"true"}}}}
	for i, letter := range "abcd" {
		key, _, _ := crypto.GenerateEd25519Key(strings.NewReader(strings.Repeat(string(letter), 32)))
		peerID, _ := peer.IDFromPrivateKey(key)
		peers = append(peers, keeperKey{key, &wire.Seat{Id: uint64(i + 1), Peer: &wire.Peer{Id: string(peerID)}, Votes: true}})
		draft.Trusted = append(draft.Trusted, string(peerID))
	}
	draft.RequestManager, draft.Trusted = draft.Trusted[0], draft.Trusted[:3]
	j, err := Sign(testKey(t), draft, nil)
	if err != nil {
		t.Fatal(err)
	}
	return j, peers
}

func mustSign(t *testing.T, j *Job, by keeperKey, before *Roster, generation Generation, keepers ...keeperKey) *Roster {
	t.Helper()
	var seats []*wire.Seat
	for _, k := range keepers {
		seats = append(seats, k.seat)
	}
	roster, err := j.SignRoster(by.PrivKey, before, generation, seats)
	if err == nil {
		roster, err = j.OpenRoster(roster.Chain())
	}
	if err != nil {
		t.Fatal(err)
	}
	return roster
}

func TestAChainGrowsOnlyWhenANewKeeperSigns(t *testing.T) {
	j, p := keptJob(t, "0123456789ab")
	var roster *Roster
	for range 50 {
		roster = mustSign(t, j, p[0], roster, Generation{}, p[0], p[1])
	}
	for range 50 {
		roster = mustSign(t, j, p[1], roster, Generation{}, p[1], p[2])
	}
	roster = mustSign(t, j, p[2], roster, Generation{Number: 1, Founder: "c"}, p[2])
	if len(roster.Chain()) != 3 || roster.Serial() != 101 || j.MayLead(roster, j.RequestManager) || !j.MayLead(roster, peer.ID(p[2].seat.GetPeer().GetId())) {
		t.Errorf("a chain of %d leads to roster %d, with the seats %v", len(roster.Chain()), roster.Serial(), roster.Seats())
	}
}

func TestAChainThatNoKeeperMadeIsRefused(t *testing.T) {
	j, p := keptJob(t, "0123456789ab")
	other, _ := keptJob(t, "ba9876543210")
	first := mustSign(t, j, p[0], nil, Generation{}, p[0], p[1])
	forged := func(by keeperKey, serial uint64, seats ...*wire.Seat) []*wire.Signed {
		signed, err := sign(by.PrivKey, rosterDomain, &wire.Roster{Job: j.Identity(), Serial: serial, Seats: seats})
		if err != nil {
			t.Fatal(err)
		}
		return []*wire.Signed{first.Chain()[0], signed}
	}
	altered := proto.CloneOf(first.Chain()[0])
	altered.Body[len(altered.Body)-1] ^= 1
	if _, err := j.OpenRoster(forged(p[1], 2, p[1].seat)); err != nil {
		t.Fatalf("a keeper's own roster is refused, so the refusals below prove nothing: %v", err)
	}
	for want, chain := range map[string][]*wire.Signed{
		"signature":      {altered},
		"another job's":  mustSign(t, other, p[0], nil, Generation{}, p[0]).Chain(),
		"no keeper":      forged(p[2], 2, p[2].seat),
		"no newer":       forged(p[1], 1, p[1].seat),
		"none that vote": forged(p[1], 2),
		"twice":          forged(p[1], 2, p[1].seat, p[1].seat),
		"does not trust": forged(p[1], 2, p[3].seat),
	} {
		if _, err := j.OpenRoster(chain); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
