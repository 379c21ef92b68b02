package node

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/orthant/orthant/node/internal/membership"
	"github.com/orthant/orthant/node/internal/mesh"
	"github.com/orthant/orthant/node/internal/rpc"
	"github.com/orthant/orthant/overlay"
	"github.com/orthant/orthant/space"
)

// A FindingKind is the outcome of one of [Doctor]'s checks.
type FindingKind string

// The outcomes. All but the first two are problems.
const (
	FindingOK           FindingKind = "ok"
	FindingNote         FindingKind = "note"
	FindingNotListening FindingKind = "nothing-listening"
	FindingNoAnswer     FindingKind = "no-answer"
	FindingWrongID      FindingKind = "wrong-peer-id"
	FindingWrongKey     FindingKind = "wrong-key"
	FindingNoMember     FindingKind = "not-a-member"
	FindingOtherAxes    FindingKind = "other-axes"
	FindingNotDialable  FindingKind = "not-dialable"
	FindingDuplicate    FindingKind = "duplicate-identity"
)

const fixNoMember = "join with a token from an admin's `orthant invite`"

const fixDuplicate = "if two machines share the folder, give one its own with --dir; else, on the machine with the copy, stop the peer, delete identity.key from its state folder and start it again"

// A Finding is the outcome of one check.
type Finding struct {
	Kind FindingKind `json:"kind"`
	// Subject is what was checked: a peer ID or the state folder.
	Subject string `json:"subject"`
	Detail  string `json:"detail"`
	Fix     string `json:"fix,omitempty"`
}

// Problem reports whether the finding needs mending.
func (f Finding) Problem() bool { return f.Kind != FindingOK && f.Kind != FindingNote }

// Doctor checks what stands between a state folder and its fleet: each peer of
// config's Bootstrap or Join, or else those that the folder remembers, and
// whether the peer running on the folder can be dialled. It changes nothing.
func Doctor(ctx context.Context, config Config) ([]Finding, error) {
	s, err := config.parse()
	if err != nil {
		return nil, err
	}
	if _, err := s.folder.ID(); err != nil {
		return nil, invalid(err)
	}
	findings, runningAxes, err := s.checkRunning(ctx)
	if err != nil {
		return nil, err
	}
	if _, err := s.guardOf(s.keysToTry()[0]); err != nil {
		return append(findings, Finding{Kind: FindingNoMember, Subject: string(s.folder), Detail: err.Error(), Fix: fixNoMember}), nil
	}
	if s.Axes == nil {
		s.Axes = runningAxes
	}
	peers := s.bootstrap
	if len(peers) == 0 {
		if peers, err = s.rememberedPeers(); err != nil {
			return nil, invalid(err)
		}
	}
	checked := make([]Finding, len(peers))
	var checks sync.WaitGroup
	for i, p := range peers {
		checks.Go(func() { checked[i] = s.checkPeer(ctx, p) })
	}
	checks.Wait()
	if len(s.bootstrap) == 0 && slices.ContainsFunc(checked, func(f Finding) bool { return !f.Problem() }) {
		// Peers come and go, and one way in is enough.
		for i := range checked {
			if checked[i].Problem() {
				checked[i].Kind, checked[i].Fix = FindingNote, ""
			}
		}
	}
	return append(findings, checked...), ctx.Err()
}

func (s settings) rememberedPeers() ([]peer.AddrInfo, error) {
	saved, err := s.folder.Fleet()
	if err != nil {
		return nil, err
	}
	book, _ := s.folder.Book() // a peer, too, does without a damaged book
	book = mergePeers(append(book, s.hostsOf(saved.SwarmKey)...))
	return mergePeers(append(saved.Bootstrap, book[:min(len(book), invitedPeers)]...)), nil
}

func (s settings) checkRunning(ctx context.Context) ([]Finding, space.Axes, error) {
	running, err := Connect(ctx, string(s.folder))
	if errors.Is(err, ErrNotRunning) {
		return []Finding{{
			Kind: FindingNote, Subject: string(s.folder),
			Detail: "no peer is running on this folder, so whether it can be dialled was not checked", Fix: "start one with `orthant node`",
		}}, nil, nil
	} else if err != nil {
		return nil, nil, err
	}
	info, err := running.Info(ctx)
	if err != nil {
		return nil, nil, err
	}
	findings, err := reachMethod.Ask(ctx, running.open, struct{}{})
	state := Finding{Kind: FindingOK, Subject: info.ID, Detail: fmt.Sprintf("this peer is running, in a fleet of %d", info.Fleet)}
	if !info.Joined {
		state.Kind, state.Detail = FindingNote, "this peer is running, and has not joined a fleet"
	}
	return slices.Concat([]Finding{state}, dutyFindings(info), findings), info.Axes, err
}

func (s settings) checkPeer(ctx context.Context, p peer.AddrInfo) Finding {
	visitor, _, err := s.enterFleet(ctx, []peer.AddrInfo{p})
	if err != nil {
		return dialFinding(p, err)
	}
	defer visitor.Close()
	table, err := fetchTable(ctx, visitor, p)
	switch {
	case err != nil:
		return Finding{
			Kind: FindingNoAnswer, Subject: p.ID.String(), Detail: "connected, but got no table: " + err.Error(),
			Fix: "check that it is an Orthant peer of this release, and has itself joined",
		}
	case len(s.Axes) > 0 && len(table.Axes) > 0 && !slices.Equal(s.Axes, table.Axes):
		return otherAxes(p.ID.String(), s.Axes, table.Axes)
	}
	return Finding{Kind: FindingOK, Subject: p.ID.String(), Detail: fmt.Sprintf("answers, in a fleet of %d with the axes %s", table.Fleet, table.Axes)}
}

func fetchTable(ctx context.Context, visitor *mesh.Mesh, p peer.AddrInfo) (overlay.Table, error) {
	member, err := membership.New(visitor, nil, overlay.Config{Visitor: true, Bootstrap: []overlay.Contact{membership.Contact(p)}})
	if err != nil {
		return overlay.Table{}, err
	}
	defer member.Close()
	return member.FetchTable(ctx, p)
}

func dialFinding(p peer.AddrInfo, err error) Finding {
	finding := Finding{
		Kind: FindingNoAnswer, Subject: p.ID.String(), Detail: err.Error(),
		Fix: "check that the machine is up, that the address is right, and that no firewall drops the port",
	}
	var dial *mesh.DialError
	if !errors.As(err, &dial) {
		return finding
	}
	finding.Detail = dial.Error()
	switch dial.Fault {
	case mesh.Mute:
		finding.Fix = "look at that peer's process and log; `orthant doctor` on its machine says if it is out of descriptors"
	case mesh.NoDescriptors:
		finding.Detail, finding.Fix = "this command is out of file descriptors, so the peer was not checked", mesh.FixDescriptors
	case mesh.NotListening:
		finding.Kind, finding.Fix = FindingNotListening, "start `orthant node` there, or use the port that it printed"
	case mesh.WrongPeer:
		finding.Kind, finding.Fix = FindingWrongID, fmt.Sprintf("if that peer is the one you mean, use %s/p2p/%s", dial.Addr, dial.Actual)
	case mesh.Denied:
		finding.Kind, finding.Fix = FindingNoMember, fixNoMember
	case mesh.WrongSwarmKey:
		finding.Kind, finding.Fix = FindingWrongKey, "use the same --swarm-key on both sides, or join with a token from `orthant invite`"
	}
	return finding
}

func otherAxes(subject string, ours, theirs space.Axes) Finding {
	return Finding{
		Kind: FindingOtherAxes, Subject: subject,
		Detail: fmt.Sprintf("the fleet has the axes %s, and this peer has %s", theirs, ours),
		Fix:    fmt.Sprintf("start it with --axes %s, or with --bootstrap and no --axes", theirs),
	}
}

var reachMethod = rpc.JSON[struct{}, []Finding]("/orthant/local/reach/1")

// checkReach is the running peer's part of Doctor.
func (n *Node) checkReach(ctx context.Context, _ struct{}) ([]Finding, error) {
	if trouble := n.standing.currentTrouble(); trouble != nil {
		return []Finding{*trouble}, nil
	}
	finding := Finding{Kind: FindingOK, Subject: n.ID()}
	if relays := n.mesh.Relays(); len(relays) > 0 {
		finding.Detail = fmt.Sprintf("this peer cannot be dialled directly, and is reached through the relay %s", relays[0])
		return []Finding{finding}, nil
	}
	reach, asked := n.askDialBack(ctx)
	switch {
	case reach.Dialled != nil:
		finding.Detail = fmt.Sprintf("another machine dialled this peer at %s", reach.Dialled)
	case asked:
		finding.Kind = FindingNotDialable
		finding.Detail = fmt.Sprintf("this peer is not dialable from outside: a member sees it as %s, and could not open a TCP connection to it", reach.Seen[0].Value())
		finding.Fix = "open or forward its port and name that with --announce, or run a member that all can dial with --relay"
	case len(withoutLoopback([]peer.AddrInfo{n.self()})) == 0:
		finding.Kind, finding.Detail = FindingNote, "this peer listens only on loopback, so no other machine can dial it"
	default:
		finding.Kind, finding.Detail = FindingNote, "no member on another machine answered, so whether this peer can be dialled was not checked"
	}
	return []Finding{finding}, nil
}

// askDialBack has a few members on other machines dial this peer. A failure
// counts for more than a success: the one may be from behind the same router.
func (n *Node) askDialBack(ctx context.Context) (reach mesh.Reach, asked bool) {
	neighbours, _ := n.neighbours(ctx) // with none, nothing is asked
	helpers := slices.DeleteFunc(mergePeers(slices.Concat(n.settings.bootstrap, neighbours)), func(p peer.AddrInfo) bool {
		return p.ID == n.mesh.ID() || n.mesh.OnThisHost(p.ID, slices.ContainsFunc(p.Addrs, mesh.IsLoopback))
	})
	for _, helper := range helpers[:min(len(helpers), invitedPeers)] {
		seen, err := n.mesh.DialBack(ctx, helper)
		if err != nil {
			continue
		}
		if reach, asked = seen, true; reach.Dialled == nil {
			break
		}
	}
	return reach, asked
}
