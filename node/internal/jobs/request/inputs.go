package request

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/orthant/orthant/node/internal/files"
	"github.com/orthant/orthant/node/internal/jobs/blobs"
	"github.com/orthant/orthant/node/internal/jobs/wire"
)

// keptBatch is how much of the subtasks' own inputs a keeper fetches at a time. A command here that needs one of those waits its turn.
const keptBatch = 16 << 20

// share offers the job's blobs for as long as it is open: to its keepers, and to any peer with a pass from one of them.
func (o *opened) share() blobs.Share {
	self := o.service.peer.Mesh.ID()
	return blobs.Share{
		Job: o.Spec.Identity(), Cache: o.cache(), Has: blobs.Among(o.Spec.Inputs), Admits: o.isKeeper,
		Honours: func(signer peer.ID) bool { return signer == self || o.isKeeper(signer) },
	}
}

func (o *opened) isKeeper(id peer.ID) (is bool) {
	o.loop.glimpse(func() { is = o.keeper.SitsWith(id) })
	return is && o.service.peer.Entrusts(id, o.Spec.Submitter)
}

// shareMended has the request manager replace a copy of an input that is damaged or gone with another keeper's. Followers never do
// so, or two keepers that both lack it would wait for each other.
func (f *fleet) shareMended() (stop func()) {
	inputs := sync.OnceValue(func() map[files.Digest]files.Entry {
		byDigest := map[files.Digest]files.Entry{}
		for _, e := range files.Distinct(f.job.Inputs()) {
			byDigest[e.Digest] = e
		}
		return byDigest
	})
	share := f.opened.share()
	share.Has = func(files.Digest) bool { return false }
	share.Restore = func(digest files.Digest) error {
		input, listed := inputs()[digest]
		if !listed {
			return nil
		}
		want := blobs.Want{Job: share.Job, Cache: share.Cache, Blobs: []files.Entry{input}}
		f.loop.glimpse(func() {
			for _, keeper := range f.opened.keeper.Keepers() {
				if keeper.GetCurrent() && peer.ID(keeper.GetPeer().GetId()) != f.peer.Mesh.ID() {
					want.From = append(want.From, keeper.GetPeer())
				}
			}
		})
		return f.peer.Blobs.Fetch(f.goroutines.Context(), want)
	}
	return f.peer.Blobs.Share(share)
}

// passFor returns nil if the job moves no blob.
func (f *fleet) passFor(node peer.ID) (*wire.Signed, error) {
	moves := f.job.CheckEdition(wire.EditionBlobs-1) != nil
	for i := range f.job.Groups {
		moves = moves || len(f.job.Groups[i].Needed) > 0
	}
	if !moves {
		return nil, nil
	}
	return f.peer.Blobs.Pass(f.job.Identity(), node)
}

func (f *fleet) CheckInputs(group int, done func(error)) {
	f.goroutines.Go(func() {
		err := f.opened.cache().Check(files.Distinct(f.job.Groups[group].Needed))
		f.loop.post(func() { done(err) })
	})
}

func (n *network) FetchInputs(from *wire.Peer, seat uint64, done func(error)) {
	s := n.source(from, seat)
	go func() {
		err := s.inputs()
		n.loop.post(func() { done(err) })
	}()
}

func (s source) inputs() error {
	missing, release, err := s.reserveInputs()
	if _, tooLarge := errors.AsType[*files.NoRoomError](err); tooLarge {
		return fmt.Errorf("%w: %w", files.ErrDiskFull, err)
	} else if err != nil {
		return err
	}
	if s.holdInputs(release); len(missing) == 0 {
		return nil
	}
	// What every node needs comes through the same trees as theirs. No node has more than a few of the subtasks' own inputs.
	var own []files.Entry
	for i := range s.Spec.Groups {
		if err := s.fetchBlobs(s.Spec.Groups[i].Needed, true); err != nil {
			return err
		}
		own = append(own, slices.Concat(s.Spec.Groups[i].OwnInputs...)...)
	}
	var size int64
	first := 0
	for i, e := range own {
		if size += e.Size; size >= keptBatch || i == len(own)-1 {
			if err := s.fetchBlobs(own[first:i+1], false); err != nil {
				return err
			}
			size, first = 0, i+1
		}
	}
	return nil
}

// fetchBlobs succeeds without those that the other keeper has lost too.
func (s source) fetchBlobs(entries []files.Entry, spread bool) error {
	err := s.service.peer.Blobs.Fetch(s.ctx, blobs.Want{Job: s.Spec.Identity(), Cache: s.cache(), From: []*wire.Peer{s.from}, Blobs: entries, Spread: spread})
	if lack, is := errors.AsType[*blobs.LackError](err); is && lack.Unreached == nil {
		return nil
	}
	return err
}
