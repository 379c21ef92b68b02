package usage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/orthant/orthant/internal/release"
	"github.com/orthant/orthant/node/internal/jobs/spec"
	"github.com/orthant/orthant/node/internal/jobs/tier"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/node/internal/mesh"
	"github.com/orthant/orthant/overlay"
)

const (
	// patience is how long one machine has to answer.
	patience = 5 * time.Second
	// maxAsking bounds the machines that are asked at once.
	maxAsking = 64
	// maxQuestion has room for a delegation.
	maxQuestion = 16 << 10
	// maxRunning bounds the jobs that one machine lists.
	maxRunning = 64
)

var (
	errTooOld    = errors.New("its release keeps no record of usage; upgrade it")
	errUntrusted = errors.New("it is not trusted, so it was not asked; name it with --trust, or start the peer that runs here with that")
	errAbsent    = errors.New("it is off, or out of reach")
	errNoAnswer  = fmt.Errorf("no answer in %v", patience)
)

// Serve answers for a meter, to the users whom tells lets know. users is nil in a fleet with no authority.
func Serve(on *mesh.Mesh, meter *Meter, users tier.Users, tells func(user peer.ID) bool) {
	on.Handle(wire.UsageProtocol, func(from peer.ID, s mesh.Stream) {
		question := &wire.UsageQuestion{}
		if on.ReceiveOpening(s, question, maxQuestion, wire.OpenTimeout) != nil {
			return
		}
		answer := &wire.UsageAnswer{}
		switch user, err := spec.OpenDelegation(question.GetDelegation(), from, on.ID()); {
		case err != nil:
			answer.Refusal = err.Error()
		case !tells(user):
			answer.Refusal = "it tells only those whose work it takes; start it with --allow " + user.String()
		default:
			answer = answerOf(meter, question)
			if users != nil && !users.IsHost(user) {
				hideJobsOfOthers(answer, users.UserOf(user))
			}
		}
		_ = mesh.Send(wire.Transfer(s), answer) // The asker counts this machine as silent.
	})
}

func answerOf(meter *Meter, question *wire.UsageQuestion) *wire.UsageAnswer {
	span := time.Duration(question.GetSinceNanos())
	answer := &wire.UsageAnswer{Users: meter.Since(span).pack(), Version: release.Version()}
	for _, step := range meter.steps(max(span, 0), int(min(question.GetSteps(), MaxSteps))) {
		answer.Steps = append(answer.Steps, &wire.UsagePeriod{Users: step.pack()})
	}
	for _, r := range meter.runningNow() {
		answer.Running = append(answer.Running, &wire.RunningCommands{Job: r.Job, User: r.User, Commands: uint32(r.Commands)})
	}
	return answer
}

// hideJobsOfOthers leaves only whose commands run, and how many: a user may not know of another's job even by its ID.
func hideJobsOfOthers(answer *wire.UsageAnswer, asker string) {
	for _, running := range answer.GetRunning() {
		if running.GetUser() != asker {
			running.Job = ""
		}
	}
}

// Asker gathers the fleet's usage in its owner's name.
type Asker struct {
	Peer     *tier.Peer
	OwnerKey crypto.PrivKey
	// Trusts reports whether a machine's word counts.
	Trusts func(peer.ID) bool
	// Expected lists the machines that are known to belong to the fleet, whether or not they are up.
	Expected func() []*wire.Peer
}

// Survey is what the fleet's machines said.
type Survey struct {
	Totals Totals
	// Steps divides Totals over time, oldest first.
	Steps    []Totals
	Answered []Report
	// Missing are the machines that were found or expected and are not in Totals, in order of name. Unfound is at least how many more there are.
	Missing []Missing
	Unfound int
}

// Report is one machine's answer.
type Report struct {
	Machine peer.ID
	Version string
	// Running has the job with the most commands first.
	Running []Running
	totals  Totals
	steps   []Totals
}

// Running counts the commands of one job on one machine.
type Running struct {
	// Job is empty if the asker may not know of it.
	Job, User string
	Commands  int
}

// Missing is a machine whose use is not known.
type Missing struct {
	Machine *wire.Peer
	Why     error
}

// Ask asks every machine for its use in so long a time up to now, or for all of it with 0.
// It also divides that time into so many steps, up to MaxSteps.
func (a Asker) Ask(ctx context.Context, span time.Duration, steps int) (Survey, error) {
	found, err := a.Peer.Lookup(ctx, overlay.Query{ByCapacity: true})
	if err = cmp.Or(err, found.Err); err != nil {
		return Survey{}, err
	}
	survey := Survey{Totals: Totals{}}
	for range steps {
		survey.Steps = append(survey.Steps, Totals{})
	}
	for _, machine := range a.Expected() {
		if !slices.ContainsFunc(found.Matches, func(m overlay.Match) bool { return string(m.Contact.ID) == machine.GetId() }) {
			survey.Missing = append(survey.Missing, Missing{machine, errAbsent})
		}
	}
	if !found.Complete {
		survey.Unfound = max(0, max(found.Silent, 1)-len(survey.Missing))
	}
	var mu sync.Mutex
	var asking sync.WaitGroup
	turns := make(chan struct{}, maxAsking)
	for _, match := range found.Matches {
		// A user's own peer runs nobody else's work, and could say anything of them.
		if users := a.Peer.Users; users != nil && !users.IsHost(peer.ID(match.Contact.ID)) {
			continue
		}
		turns <- struct{}{}
		asking.Go(func() {
			report, err := a.askOne(ctx, match, span, steps)
			<-turns
			mu.Lock()
			defer mu.Unlock()
			if err != nil {
				survey.Missing = append(survey.Missing, Missing{tier.PeerOf(match), err})
				return
			}
			survey.add(report)
		})
	}
	asking.Wait()
	slices.SortFunc(survey.Missing, func(a, b Missing) int { return cmp.Compare(a.Machine.Label(), b.Machine.Label()) })
	return survey, ctx.Err()
}

func (s *Survey) add(r Report) {
	s.Totals.addAll(r.totals, 1)
	for i, step := range r.steps {
		s.Steps[i].addAll(step, 1)
	}
	r.totals, r.steps = nil, nil
	s.Answered = append(s.Answered, r)
}

func (a Asker) askOne(ctx context.Context, match overlay.Match, span time.Duration, steps int) (Report, error) {
	machine := tier.PeerOf(match).AddrInfo()
	switch {
	case !a.Trusts(machine.ID):
		return Report{}, errUntrusted
	case match.Edition < wire.EditionUsers:
		return Report{}, errTooOld
	}
	delegation, err := spec.Delegate(a.OwnerKey, a.Peer.Mesh.ID(), machine.ID)
	if err != nil {
		return Report{}, err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, patience, errNoAnswer)
	defer cancel()
	s, err := a.Peer.Open(ctx, machine, wire.UsageProtocol, &wire.UsageQuestion{Delegation: delegation, SinceNanos: int64(span), Steps: uint32(steps)})
	if err != nil {
		return Report{}, cmp.Or(context.Cause(ctx), err)
	}
	defer s.Close()
	answer := &wire.UsageAnswer{}
	if err := mesh.Receive(s, answer, wire.MaxSmallMessage); err != nil {
		return Report{}, cmp.Or(context.Cause(ctx), err)
	}
	return readAnswer(machine.ID, answer, steps)
}

func readAnswer(from peer.ID, answer *wire.UsageAnswer, steps int) (r Report, err error) {
	switch {
	case answer.GetRefusal() != "":
		return r, errors.New(wire.Clip(answer.GetRefusal()))
	case len(answer.GetSteps()) > steps || len(answer.GetRunning()) > maxRunning:
		return r, errors.New("it says more than it was asked")
	}
	r = Report{Machine: from, Version: wire.Clip(answer.GetVersion()), steps: make([]Totals, len(answer.GetSteps()))}
	for _, one := range answer.GetRunning() {
		r.Running = append(r.Running, Running{wire.Clip(one.GetJob()), wire.Clip(one.GetUser()), int(one.GetCommands())})
	}
	for i, step := range answer.GetSteps() {
		if r.steps[i], err = unpack(step.GetUsers()); err != nil {
			return r, err
		}
	}
	r.totals, err = unpack(answer.GetUsers())
	return r, err
}
