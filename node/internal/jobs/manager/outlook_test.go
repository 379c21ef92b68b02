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

	"github.com/orthant/orthant/node/internal/jobs/base"
	"github.com/orthant/orthant/node/internal/jobs/spec"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/node/internal/mesh"
	"github.com/orthant/orthant/overlay"
	"github.com/orthant/orthant/scheduler/job"
)

func TestTheFirstWaitIsToldWithoutDelay(t *testing.T) {
	key, _, keyErr := crypto.GenerateEd25519Key(nil)
	id, idErr := peer.IDFromPrivateKey(key)
	draft := &wire.Job{Id: "0123456789ab", RequestManager: string(id), Tasks: []*wire.Task{{Command: []string{"true"}}}}
	draftErr := spec.Complete(draft, nil)
	j, err := spec.Sign(key, draft, nil)
	if err := errors.Join(keyErr, idErr, draftErr, err); err != nil {
		t.Fatal(err)
	}
	findNothing := func(context.Context, overlay.Query) (overlay.Result, error) {
		return overlay.Result{}, errors.New("nobody answers")
	}
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe()
		defer near.Close()
		go newTask(&base.Peer{Lookup: findNothing}, j, 0, far).run()
		began := time.Now()
		lend := &wire.ToManager{Kind: &wire.ToManager_Lend{Lend: wire.PackAttempts([]job.Attempt{{Number: 1}})}}
		err := errors.Join(mesh.Receive(near, &wire.Answer{}, wire.MaxSmallMessage), mesh.Send(near, lend))
		for heard := new(wire.FromManager); err == nil && heard.GetOutlook().GetWaiting() == nil; {
			err = mesh.Receive(near, heard, wire.MaxSmallMessage)
		}
		if took := time.Since(began); err != nil || took != 0 {
			t.Errorf("told after %v: %v", took, err)
		}
	})
}
