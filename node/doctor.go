package node

import (
	"context"
	"errors"
	"slices"

	"github.com/orthant/orthant/node/internal/doctor"
	"github.com/orthant/orthant/node/internal/rpc"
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
	if _, err := s.way.Folder.ID(); err != nil {
		return nil, rpc.Invalid(err)
	}
	findings, runningAxes, err := s.checkRunning(ctx)
	if err != nil {
		return nil, err
	}
	if s.Axes == nil {
		s.Axes = runningAxes
	}
	checked, err := doctor.CheckPeers(ctx, s.way, s.Axes)
	if checked == nil && err != nil {
		return nil, err
	}
	return append(findings, newFindings(checked...)...), err
}

func newFindings(found ...doctor.Finding) (findings []Finding) {
	for _, f := range found {
		findings = append(findings, Finding{FindingKind(f.Kind), f.Subject, f.Detail, f.Fix})
	}
	return findings
}

func (s settings) checkRunning(ctx context.Context) ([]Finding, space.Axes, error) {
	running, err := Connect(ctx, string(s.way.Folder))
	if errors.Is(err, ErrNotRunning) {
		return newFindings(doctor.Stopped(s.way.Folder)), nil, nil
	} else if err != nil {
		return nil, nil, err
	}
	info, err := running.Info(ctx)
	if err != nil {
		return nil, nil, err
	}
	reach, err := reachMethod.Ask(ctx, running.open, struct{}{})
	own := doctor.Running{ID: info.ID, Name: info.Name, Joined: info.Joined, Fleet: info.Fleet, OffDuty: info.OffDuty, OwnerSign: info.OwnerSign}
	return append(newFindings(own.Findings()...), reach...), info.Axes, err
}

var reachMethod = rpc.JSON[struct{}, []Finding]("/orthant/local/reach/1")

// checkReach is the running peer's part of Doctor.
func (n *Node) checkReach(ctx context.Context, _ struct{}) ([]Finding, error) {
	if trouble := n.standing.Trouble(); trouble != nil {
		return newFindings(*trouble), nil
	}
	neighbours, _ := n.neighbours(ctx) // with none, nothing is asked
	return newFindings(doctor.CheckReach(ctx, n.mesh, slices.Concat(n.way.Bootstrap, neighbours))), nil
}
