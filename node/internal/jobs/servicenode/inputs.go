package servicenode

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/sync/singleflight"

	"github.com/orthant/orthant/node/internal/files"
	"github.com/orthant/orthant/node/internal/jobs/blobs"
	"github.com/orthant/orthant/node/internal/jobs/tier"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/node/internal/routine"
)

// maxFetches is how many transfers in a row may bring nothing before the attempts that wait for them are given back.
const maxFetches = 5

// inputs is one task's files in the cache, which all its sessions and attempts here share.
// Room is reserved before a session opens, so a job that waits for room holds no slot.
type inputs struct {
	group int
	// users counts sessions and attempts, under the service's lock. The last one frees the room.
	users int
	ctx   context.Context
	free  context.CancelFunc
	// size is the room that they take.
	size func() int64
	// reserved waits until the cache has room.
	reserved func() error
	// complete is set while the cache is known to have the files. Attempts share one try at fetching them.
	complete atomic.Bool
	fetching singleflight.Group
	// streams brings the streams that a request manager of the first release opens when asked.
	streams chan supplyStream
}

// useInputs adds a user to a task's inputs. The caller holds the service's lock.
func (sn *Service) useInputs(t *tenant, group int) *inputs {
	in := t.inputs[group]
	if in == nil {
		in = &inputs{group: group, streams: make(chan supplyStream)}
		in.ctx, in.free = context.WithCancel(t.ctx)
		in.reserved = sync.OnceValue(func() error { return sn.reserve(in.ctx, t, t.Groups[group].Needed) })
		in.size = sync.OnceValue(func() int64 { return files.TotalSize(files.Distinct(t.Groups[group].Needed)) })
		t.inputs[group] = in
	}
	in.users++
	return in
}

// leaveInputs undoes useInputs, under the same lock.
func (t *tenant) leaveInputs(in *inputs) {
	if in.users--; in.users == 0 {
		in.free()
		delete(t.inputs, in.group)
	}
}

// reserve keeps room for the entries until ctx ends.
func (sn *Service) reserve(ctx context.Context, t *tenant, entries []files.Entry) error {
	_, release, err := t.cache.Hold(entries)
	if full, ok := errors.AsType[*files.NoRoomError](err); ok && full.Need <= full.Limit || files.Exhausted(err) {
		return wire.Waitingf(wire.Waiting_BUSY, "%v", err)
	}
	if err != nil {
		return fmt.Errorf("it cannot run the job: %w", err)
	}
	keep := func() {
		<-ctx.Done()
		release()
	}
	if !sn.scope.Go(keep) {
		release()
	}
	return nil
}

// awaitInputs returns early if ctx ends, while the transfer goes on for the other users.
func (sn *Service) awaitInputs(ctx context.Context, t *tenant, in *inputs) error {
	if len(t.Groups[in.group].Needed) == 0 || in.complete.Load() {
		return nil
	}
	fetched := make(chan error, 1)
	sn.scope.Go(func() {
		_, err, _ := in.fetching.Do("", func() (any, error) { return nil, sn.fetch(t, in) })
		fetched <- err
	})
	select {
	case err := <-fetched:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (sn *Service) fetch(t *tenant, in *inputs) (err error) {
	if want := sn.want(t, t.Groups[in.group].Needed); want.Pass == nil {
		err = sn.awaitSupply(t, in)
	} else {
		err = sn.fetchFromLeader(in.ctx, t, want.Blobs, true)
	}
	in.complete.Store(err == nil)
	return err
}

// origin is where a job's blobs come from, under the service's lock.
type origin struct {
	// These two are from the latest greeting.
	leader *wire.Peer
	pass   *wire.Signed
	// led ends when another keeper leads, so that one which has frozen holds up no transfer.
	led    context.Context
	depose context.CancelFunc
	// greeters have all led the job, and the passes that they gave other peers still count.
	greeters []peer.ID
}

// noteOrigin takes in a greeting that was welcomed, under the service's lock. The first starts sharing the job's blobs.
func (sn *Service) noteOrigin(t *tenant, greeting *wire.Greeting) {
	o := &t.origin
	if greeting.GetPass() == nil {
		return
	}
	if o.pass == nil {
		context.AfterFunc(t.ctx, sn.peer.Blobs.Share(sn.share(t)))
	}
	if o.leader.GetId() != string(t.leader) {
		if o.depose != nil {
			o.depose()
		}
		o.led, o.depose = context.WithCancel(t.ctx)
	}
	if !slices.Contains(o.greeters, t.leader) {
		o.greeters = append(o.greeters, t.leader)
	}
	o.leader, o.pass = &wire.Peer{Id: string(t.leader), Addrs: slices.Concat(greeting.GetAddrs(), greeting.GetKeptAddrs())}, greeting.GetPass()
}

// share offers the job's blobs to its other peers.
func (sn *Service) share(t *tenant) blobs.Share {
	isInput := blobs.Among(t.Inputs)
	has := func(digest files.Digest) bool { return isInput(digest) || sn.hasProduct(t, digest) }
	return blobs.Share{Job: t.Identity(), Cache: t.cache, Has: has, Honours: func(signer peer.ID) bool {
		sn.mu.Lock()
		defer sn.mu.Unlock()
		return slices.Contains(t.origin.greeters, signer)
	}}
}

// want describes a fetch of blobs from the request manager. It takes the service's lock.
func (sn *Service) want(t *tenant, entries []files.Entry) blobs.Want {
	sn.mu.Lock()
	defer sn.mu.Unlock()
	return blobs.Want{Job: t.Identity(), Cache: t.cache, Pass: t.origin.pass, From: []*wire.Peer{t.origin.leader}, Blobs: entries}
}

// fetchFromLeader gets held entries, with spread if many nodes need them.
// It waits while the request manager is away. The error is files.ErrMismatch if that has no sound copy.
func (sn *Service) fetchFromLeader(ctx context.Context, t *tenant, entries []files.Entry, spread bool) error {
	for failures := 0; len(entries) > 0; {
		sn.mu.Lock()
		led := t.origin.led
		sn.mu.Unlock()
		if led == nil {
			return errors.New("its request manager gave no pass with which to fetch the inputs")
		}
		want := sn.want(t, entries)
		want.Spread = spread
		fetching, cancel := context.WithCancel(ctx)
		unbind := context.AfterFunc(led, cancel)
		err := sn.peer.Blobs.Fetch(fetching, want)
		unbind()
		cancel()
		switch lack, lacks := errors.AsType[*blobs.LackError](err); {
		case err == nil:
			return nil
		case t.ctx.Err() != nil:
			return t.ctx.Err()
		case led.Err() != nil:
			continue
		case !lacks:
			return err
		case lack.Unreached == nil:
			first := slices.IndexFunc(entries, func(e files.Entry) bool { return e.Digest == lack.Digests[0] })
			return fmt.Errorf("input %s: %w", entries[first].Path, files.ErrMismatch)
		case sn.linked(t):
			if failures++; failures == maxFetches {
				return err
			}
		}
		if !routine.Sleep(ctx, tier.Tick) {
			return ctx.Err()
		}
	}
	return nil
}

func (sn *Service) linked(t *tenant) bool {
	sn.mu.Lock()
	defer sn.mu.Unlock()
	return t.link != nil
}
