package control

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/orthant/orthant/node/internal/jobs/request"
	"github.com/orthant/orthant/node/internal/jobs/spec"
	"github.com/orthant/orthant/node/internal/jobs/store"
	"github.com/orthant/orthant/node/internal/jobs/tier"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/node/internal/routine"
)

const (
	// electionPatience is how long a request is made again while its job has no leader.
	electionPatience = 10 * time.Second
	// copyPatience is how long a leader is sought when there is a copy of the job to fall back on.
	copyPatience = 4 * time.Second
	// maxRedirects ends a chase among keepers that disagree on who leads.
	maxRedirects = 8
)

// errNotHere marks an ID that no job of this peer starts with, and that one of another peer may.
var errNotHere = errors.New("this peer has no such job")

type notHereError struct{ error }

func (e notHereError) Unwrap() []error { return []error{e.error, errNotHere} }

// finalError is a LEADERLESS fault after which this peer does not make the request again. Its caller may.
type finalError struct{ *wire.Fault }

func (e finalError) Unwrap() error { return e.Fault }

var prefixPattern = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[0-9a-f]{1,12}$`) })

func startsID(prefix, id string) bool {
	return spec.IDPattern.MatchString(id) && strings.HasPrefix(id, prefix)
}

// held lists the jobs whose IDs start with prefix, among the folder's own and those that it keeps for others.
func (s *server) held(prefix string) ([]string, error) {
	if spec.IDPattern.MatchString(prefix) {
		if _, err := s.jobs.Resolve(prefix); err == nil {
			return []string{prefix}, nil
		}
	}
	own, errOwn := s.config.Folder.IDs()
	kept, errKept := s.jobs.KeptIDs()
	ids := slices.DeleteFunc(slices.Concat(own, kept), func(id string) bool { return !startsID(prefix, id) })
	slices.Sort(ids)
	return slices.Compact(ids), errors.Join(errOwn, errKept)
}

func (s *server) resolve(prefix string) (string, error) {
	if s.user.isLogin() {
		return s.resolveForLogin(prefix)
	}
	id, err := s.jobs.Resolve(prefix)
	if !errors.Is(err, store.ErrUnknown) {
		return id, err
	}
	if several, _ := s.held(prefix); len(several) == 0 && prefixPattern().MatchString(prefix) {
		err = notHereError{err}
	}
	return "", invalid(err)
}

// resolveForLogin answers as if the peer had no job but the login's.
func (s *server) resolveForLogin(prefix string) (string, error) {
	if !prefixPattern().MatchString(prefix) {
		_, err := store.Pick(prefix, nil)
		return "", invalid(err)
	}
	ids, err := s.held(prefix)
	if err != nil {
		return "", err
	}
	ids = slices.DeleteFunc(ids, s.hidesHeld)
	id, err := store.Pick(prefix, ids)
	switch {
	case len(ids) == 0:
		return "", invalid(notHereError{err})
	case err != nil:
		return "", invalid(err)
	}
	return id, nil
}

// route gets a request about one job answered, wherever the job is led. It waits out an election, unless the caller has been told something already.
func (s *server) route(ctx context.Context, c call) error {
	watched := &watchedReplier{replier: c.to}
	c.to = watched
	for began := tier.Now(); ; {
		err := (&trip{server: s, call: c}).run(ctx)
		_, final := errors.AsType[finalError](err)
		// A caller that takes redirects is itself in this loop.
		if !wire.IsLeaderless(err) || final || watched.used.Load() || c.GetRedirects() || tier.Now()-began > electionPatience || !routine.Sleep(ctx, tier.Tick) {
			return err
		}
	}
}

type watchedReplier struct {
	replier
	used atomic.Bool
}

func (w *watchedReplier) Reply(reply *wire.Reply) error {
	w.used.Store(true)
	return w.replier.Reply(reply)
}

// trip is one try at a request. It goes from holder to holder as they redirect it, so each checks the caller's own right, and nothing loops.
type trip struct {
	*server
	call
	id string
	// job is set if this peer has anything of the job, and note if that is no copy.
	job  *spec.Job
	note *note
	// handedOn means that the job was submitted here with --via.
	handedOn bool
}

func (t *trip) run(ctx context.Context) (err error) {
	if t.id, err = t.resolve(t.GetJob()); errors.Is(err, errNotHere) {
		return t.seek(ctx, err)
	} else if err != nil {
		return err
	}
	redirect, err := t.askHere(ctx, t.GetSettlesForCopy())
	switch {
	case t.note != nil:
		return t.seek(ctx, invalid(fmt.Errorf("%w %s: it was handed to %s, which never took it or has removed it", store.ErrUnknown, t.id, t.note.via.Label())))
	case t.job == nil && (errors.Is(err, store.ErrInUse) || errors.Is(err, store.ErrDamaged)):
		return t.seek(ctx, err)
	case redirect == nil:
		return err
	case t.GetRedirects():
		return t.to.Reply(&wire.Reply{Kind: &wire.Reply_Redirect{Redirect: t.addressed(redirect)}})
	}
	// A peer of the first release cannot be redirected. Its right has been checked, so this keeper asks in its own name.
	return t.chase(ctx, here, redirect)
}

// askHere answers from this peer's copy, or says where to go. It holds the job no longer than that, since other processes may want its record.
func (t *trip) askHere(ctx context.Context, settleForCopy bool) (*wire.Redirect, error) {
	j, err := t.jobs.Acquire(t.id, openPatience)
	if err != nil {
		return nil, err
	}
	defer j.Release()
	if t.job = j.Spec; j.Via != nil {
		if !t.user.isLocal() {
			return nil, errOtherSubmitter
		}
		t.note, _ = readNote(j) // The job could not have been opened without its summary.
		t.handedOn = true
		return nil, nil
	}
	summary, _ := j.Glance()
	if t.hides(summary) || !t.mayUse(t.user.ID, summary) {
		return nil, errOtherSubmitter
	}
	t.handedOn = summary.GetVia()
	switch standing, err := j.Consult(ctx, purposeOf(t.Request)); {
	case err != nil:
		return nil, err
	case standing.Leader != nil:
		return &wire.Redirect{Leader: standing.Leader}, nil
	case len(standing.Ask) > 0 && !settleForCopy:
		return &wire.Redirect{Ask: standing.Ask}, nil
	}
	return nil, t.answerAbout(ctx, j, t.call)
}

func purposeOf(asked *wire.Request) request.Purpose {
	switch asked.GetKind().(type) {
	case *wire.Request_Cancel, *wire.Request_CancelSome:
		return request.ToCancel
	case *wire.Request_Retry, *wire.Request_RetrySome:
		return request.ToRetry
	}
	return request.ToRead
}

// addressed leaves out the addresses that mean nothing where the caller is.
func (t *trip) addressed(redirect *wire.Redirect) *wire.Redirect {
	told := &wire.Redirect{}
	if redirect.GetLeader() != nil {
		told.Leader = t.peer.ForPeer(t.from, redirect.GetLeader())
	}
	for _, keeper := range redirect.GetAsk() {
		told.Ask = append(told.Ask, t.peer.ForPeer(t.from, keeper))
	}
	return told
}

// seek is for a job that this peer cannot answer for, and has no leader's name for. Absent is the error if nobody has it.
func (t *trip) seek(ctx context.Context, absent error) error {
	if !t.user.isLocal() || t.GetRedirects() {
		return absent
	}
	q := query{prefix: t.GetJob(), known: t.GetKeepers()}
	if t.note != nil {
		q = t.note.query(t.GetKeepers())
	} else if t.id != "" {
		q.prefix = t.id
	}
	found := t.search(ctx, q)
	best := found.best()
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case len(best) > 1:
		return invalid(fmt.Errorf("%w: %d jobs in the fleet start with %q; give more of the ID", store.ErrUnknown, len(best), q.prefix))
	case len(best) == 0:
		return found.explain(absent)
	}
	t.id = best[0].GetSummary().GetId()
	redirect, err := t.askAt(ctx, best[0].holder, false)
	if redirect == nil {
		return err
	}
	return t.chase(ctx, best[0].holder, redirect)
}

// holder is a peer that has a copy of a job.
type holder struct {
	*wire.Peer
	// firstRelease may be true of it, so that it sends no heartbeats.
	firstRelease bool
}

// here is this peer.
var here = holder{}

func (t *trip) askAt(ctx context.Context, at holder, settleForCopy bool) (*wire.Redirect, error) {
	if at == here {
		return t.askHere(ctx, settleForCopy)
	}
	return t.forward(ctx, at, &wire.Request{Job: t.id, Kind: t.GetKind(), SettlesForCopy: settleForCopy})
}

// chase follows redirects. If they lead only to copies that are outside the job's group, the first of those answers.
func (t *trip) chase(ctx context.Context, at holder, redirect *wire.Redirect) (err error) {
	var outsiders []holder
	for range maxRedirects {
		settleForCopy := false
		if redirect.GetLeader() != nil {
			at = holder{Peer: redirect.GetLeader()}
		} else {
			outsiders = append(outsiders, at)
			if better := t.betterThan(ctx, outsiders, redirect.GetAsk()); len(better) > 0 {
				at = better[0].holder
			} else {
				at, settleForCopy = outsiders[0], true
			}
		}
		if redirect, err = t.askAt(ctx, at, settleForCopy); redirect == nil {
			return err
		}
	}
	return wire.Faultf(wire.Fault_LEADERLESS, "the keepers of job %s do not agree on who leads it; try again", t.id)
}

func (t *trip) betterThan(ctx context.Context, outsiders []holder, keepers []*wire.Peer) []sighting {
	ctx, cancel := context.WithTimeout(ctx, copyPatience)
	defer cancel()
	q := query{prefix: t.id, job: t.job, known: keepers}
	for _, outsider := range outsiders {
		q.except = append(q.except, peer.ID(outsider.GetId()))
	}
	return t.search(ctx, q).best()
}
