package manager

import (
	"context"
	"errors"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/orthant/orthant/node/internal/jobs/spec"
	"github.com/orthant/orthant/node/internal/jobs/tier"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/node/internal/mesh"
	"github.com/orthant/orthant/overlay"
	"github.com/orthant/orthant/scheduler/job"
)

func oneCommand(t *testing.T) *spec.Job {
	key, _, keyErr := crypto.GenerateEd25519Key(nil)
	id, idErr := peer.IDFromPrivateKey(key)
	draft := &wire.Job{Id: "0123456789ab", RequestManager: string(id), Tasks: []*wire.Task{{Command: []string{"true"}}}}
	draftErr := spec.Complete(draft, nil)
	j, err := spec.Sign(key, draft, nil)
	if err := errors.Join(keyErr, idErr, draftErr, err); err != nil {
		t.Fatal(err)
	}
	return j
}

// firstWait returns the first word on why a task waits, and how long that took.
func firstWait(t *testing.T, found overlay.Result, failure error) (outlook *wire.Outlook, took time.Duration) {
	j := oneCommand(t)
	lookup := func(context.Context, overlay.Query) (overlay.Result, error) { return found, failure }
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe()
		defer near.Close()
		go newTask(&tier.Peer{Lookup: lookup}, j, 0, far).run()
		began := time.Now()
		lend := &wire.ToManager{Kind: &wire.ToManager_Lend{Lend: wire.PackAttempts([]job.Attempt{{Number: 1}})}}
		err := errors.Join(mesh.Receive(near, &wire.Answer{}, wire.MaxSmallMessage), mesh.Send(near, lend))
		for heard := new(wire.FromManager); err == nil && outlook.GetWaiting() == nil; outlook = heard.GetOutlook() {
			err = mesh.Receive(near, heard, wire.MaxSmallMessage)
		}
		if took = time.Since(began); err != nil {
			t.Error(err)
		}
	})
	return outlook, took
}

func TestTheFirstWaitIsToldWithoutDelay(t *testing.T) {
	if _, took := firstWait(t, overlay.Result{}, errors.New("nobody answers")); took != 0 {
		t.Errorf("told after %v", took)
	}
}

// A job without --queue is given up once it has been stuck for a while.
func TestAMachineThatIsOffDutyIsWorthWaitingFor(t *testing.T) {
	for why, stuck := range map[overlay.OffDuty]bool{"": true, overlay.Drained: false, overlay.InUse: false} {
		miss := &overlay.Miss{Reason: overlay.MissUnwilling, Fitting: 1, Nearest: &overlay.Match{OffDuty: why}}
		if outlook, _ := firstWait(t, overlay.Result{Complete: true, Miss: miss}, nil); outlook.GetStuck() != stuck {
			t.Errorf("%q gives %v", why, outlook)
		}
	}
}
