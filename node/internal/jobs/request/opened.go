package request

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/orthant/orthant/node/internal/jobs/keeper"
	"github.com/orthant/orthant/node/internal/jobs/request/decide"
	"github.com/orthant/orthant/node/internal/jobs/spec"
	"github.com/orthant/orthant/node/internal/jobs/store"
	"github.com/orthant/orthant/node/internal/jobs/wire"
)

// opened is a job whose record is open, which all its users share.
type opened struct {
	ID   string
	Spec *spec.Job
	// Record is for reading what commands left. Only the note of a job that was handed on may be written through it.
	Record *store.Record
	// Via is set if another peer has the job. It then has no loop, and no method but Release may be called.
	Via *wire.Peer

	service *Service
	folder  store.Folder
	// handedOn is set in a copy of a job that this peer's owner gave to another peer.
	handedOn bool
	// drafted is set once an archive has been received.
	drafted  atomic.Bool
	partials partials
	loop     *loop
	disk     *disk
	network  *network
	unshare  func()

	// The rest belongs to the loop.
	keeper *keeper.Keeper
	// submitted is set in a job that is new, until it has a manager.
	submitted bool
	// resident is set while the job holds itself open.
	resident bool
	// fleet is that of the latest run.
	fleet *fleet
	// changed is made when someone wants to hear of the next change, and closed at that.
	changed chan struct{}
}

// load resumes a job if it is this peer's alone to run. It closes the record if it fails.
func (s *Service) load(folder store.Folder, id string, record *store.Record) (*opened, error) {
	return s.begin(&opened{ID: id, Record: record, folder: folder, handedOn: folder != s.config.Folder && s.config.Folder.Has(id)})
}

func (s *Service) begin(o *opened) (*opened, error) {
	o.service = s
	err := o.start()
	if err == nil && o.Via == nil {
		err = o.loop.ask(o.keeper.Open)
		o.settle()
	}
	if err != nil {
		o.close()
		return nil, err
	}
	return o, nil
}

func (o *opened) start() error {
	s := o.service
	header, err := o.Record.Header()
	if err != nil {
		return err
	}
	if o.Spec, err = spec.Open(header.GetJob(), header.GetAnnex()); err != nil {
		return fmt.Errorf("job %s: %w", o.ID, err)
	}
	summary, err := o.Record.Summary()
	if o.Via = header.GetVia(); o.Via != nil || err != nil {
		return err
	}
	if header.GetDurable() && !summary.GetState().Ended() && !s.config.Durable && s.config.PeerRuns() {
		// That peer has the job open, though perhaps not its file.
		return fmt.Errorf("job %s: %w", o.ID, store.ErrInUse)
	}
	if o.Spec.Caches() {
		o.Record.MarkCaching(s.peer.UserOf(o.Spec.Submitter))
	}
	state, log, err := o.Record.Keeping()
	if err != nil {
		return err
	}
	owner, err := peer.IDFromPrivateKey(s.config.OwnerKey)
	if err != nil {
		return err
	}
	l := newLoop()
	o.disk, o.network = &disk{opened: o}, &network{opened: o}
	o.keeper, err = keeper.New(keeper.Config{
		Job: o.Spec, Summary: summary, State: state, Entries: log, Visitor: !s.config.Durable, Owner: owner, Key: s.config.PeerKey,
		Self: s.named(), Reachable: s.reachable, Now: l.clock, Random: newRandom(), Log: s.peer.Log,
		Disk: o.disk, Pulses: s.office, Network: o.network, NewManager: o.newManager,
	})
	if err != nil {
		return o.Record.Damaged(err)
	}
	if o.loop = l; s.config.Durable {
		o.Record.Shelve(&s.shelf)
	}
	if state != nil && o.folder.Unfinished(o.ID) && s.config.Durable {
		o.Record.DiscardDrafts()
	}
	o.unshare = s.peer.Blobs.Share(o.share())
	go o.loop.run(o.flush)
	return nil
}

func newRandom() *rand.Rand { return rand.New(rand.NewPCG(rand.Uint64(), rand.Uint64())) }

func (o *opened) newManager(config decide.Config) *decide.Manager {
	s := o.service
	config.Self, config.Durable, config.Author = s.named(), s.config.Durable, s.peer.Author(o.Spec)
	config.PeerKey, config.OwnerKey = s.config.PeerKey, s.config.OwnerKey
	config.Now, config.Wall, config.Random, config.Log = o.loop.clock, time.Now, newRandom(), s.peer.Log
	config.Begin, config.Changed = o.beginRun, o.announce
	if config.Submitted, o.submitted = o.submitted, false; s.config.Durable {
		config.Line = &place{in: &s.lineup, loop: o.loop}
	}
	return decide.New(config)
}

// flush ends each turn of the loop. A job holds itself open for as long as its keeper is busy.
func (o *opened) flush() (wake time.Duration) {
	s := o.service
	if s.leaving.Load() {
		o.keeper.Leave()
	}
	if s.scope.Context().Err() != nil {
		o.keeper.Stop()
	}
	wake = o.keeper.Flush()
	switch busy := o.keeper.Busy(); {
	case busy && !o.resident:
		s.addResident(o)
	case !busy && o.resident:
		s.removeResident(o)
	}
	return wake
}

// settle waits for a flush, and must come before a holder releases the job. If that holder has given the job work, the flush makes
// the job hold itself open. Otherwise the release could close it with the work undone.
func (o *opened) settle() {
	if o.loop != nil {
		o.loop.do(func() {})
	}
}

func (o *opened) close() {
	if o.loop != nil {
		o.unshare()
		if o.loop.stop(); o.resident {
			o.service.removeResident(o)
		}
		o.network.close()
		o.disk.drain()
	}
	if o.dropPartials(); o.drafted.Load() {
		// A leader that was replaced, or an entry that was, may have left some.
		o.Record.DiscardDrafts()
	}
	o.Record.Close()
	if o.disk != nil && o.disk.removed {
		o.service.copies.remove(o.ID)
	}
}

// complete adds what a manager does not know to its summary.
func (o *opened) complete(summary *wire.Summary) *wire.Summary {
	summary.Via = summary.GetVia() || o.handedOn
	if summary.Keepers = o.keeper.Keepers(); summary.Keepers == nil {
		summary.Keepers = o.service.onlyKeeper(cmp.Or(summary.GetRequestManager(), string(o.Spec.RequestManager)))
	}
	return summary
}

// onlyKeeper lists the keepers of a job that never had any but its request manager.
func (s *Service) onlyKeeper(requestManager string) []*wire.Keeper {
	only := &wire.Peer{Id: requestManager}
	if peer.ID(requestManager) == s.peer.Mesh.ID() {
		only.Name = s.peer.Name
	}
	return []*wire.Keeper{{Peer: only, Current: true}}
}
