package servicenode

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/orthant/orthant/node/internal/files"
	"github.com/orthant/orthant/node/internal/jobs/tier"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/node/internal/mesh"
	"github.com/orthant/orthant/node/internal/routine"
	"github.com/orthant/orthant/scheduler/job"
)

// supplyStream is a stream of inputs that the request manager opened. Its handler must not return, which would close it, until
// returned is closed.
type supplyStream struct {
	mesh.Stream
	returned chan struct{}
}

// handOver gives a stream to the receive that asked for it, and waits until that is done with it.
func (in *inputs) handOver(s mesh.Stream) {
	if in == nil {
		return
	}
	lent := supplyStream{Stream: s, returned: make(chan struct{})}
	select {
	case in.streams <- lent:
		<-lent.returned
	case <-time.After(time.Second):
	}
}

// awaitSupply gets a task's inputs from a request manager of the first release, which gives no pass.
func (sn *Service) awaitSupply(t *tenant, in *inputs) error {
	// Room is held already. This hold only says what the cache lacks now.
	missing, release, err := t.cache.Hold(t.Groups[in.group].Needed)
	if err != nil {
		return err
	}
	defer release()
	for failures := 0; ; {
		// Another job may be fetching the same file, or have just done so.
		mine := sn.claim(t, missing)
		missing = slices.DeleteFunc(missing, t.cached)
		needed := slices.DeleteFunc(slices.Clone(mine), t.cached)
		var got int
		var err error
		if len(needed) > 0 {
			got, err = sn.receive(t, in, needed)
		}
		sn.unclaim(t, mine)
		if failures++; err == nil || got > 0 {
			failures = 0
		}
		switch {
		case got == len(missing):
			return nil
		case failures == maxFetches, files.Exhausted(err), errors.Is(err, files.ErrMismatch):
			return err
		case !routine.Sleep(in.ctx, tier.Tick):
			return in.ctx.Err()
		}
	}
}

func (t *tenant) cached(entry files.Entry) bool { return t.cache.Has(entry.Digest, entry.Size) }

func (sn *Service) claim(t *tenant, entries []files.Entry) (claimed []files.Entry) {
	sn.mu.Lock()
	defer sn.mu.Unlock()
	for _, entry := range entries {
		if name := t.cache.Name(entry.Digest); !sn.fetching[name] {
			sn.fetching[name] = true
			claimed = append(claimed, entry)
		}
	}
	return claimed
}

func (sn *Service) unclaim(t *tenant, entries []files.Entry) {
	sn.mu.Lock()
	defer sn.mu.Unlock()
	for _, entry := range entries {
		delete(sn.fetching, t.cache.Name(entry.Digest))
	}
}

// receive asks the request manager for a stream, and returns how many entries it stored from it.
// While the request manager is away it stores none, and that is no error.
func (sn *Service) receive(t *tenant, in *inputs, entries []files.Entry) (stored int, err error) {
	sn.mu.Lock()
	t.link.Send(&wire.FromNode{Kind: &wire.FromNode_NeedsInputs{NeedsInputs: uint32(in.group)}})
	sn.mu.Unlock()
	var s supplyStream
	select {
	case s = <-in.streams:
		defer close(s.returned)
	case <-time.After(job.RenewEvery):
		return 0, nil
	case <-in.ctx.Done():
		return 0, nil
	}
	defer context.AfterFunc(in.ctx, func() { s.Close() })()
	if err := mesh.Send(wire.Transfer(s), tier.DigestsOf(entries)); err != nil {
		return 0, err
	}
	return tier.ReceiveInputs(s, t.cache, entries)
}
