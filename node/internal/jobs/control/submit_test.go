package control

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/orthant/orthant/node/internal/jobs/spec"
	"github.com/orthant/orthant/node/internal/jobs/tier"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/overlay"
)

func TestAJobIsNotRefusedWhileNewsOfItsMachineIsOnItsWay(t *testing.T) {
	for knownAfter, refused := range map[time.Duration]bool{0: false, 300 * time.Millisecond: false, time.Second: true} {
		synctest.Test(t, func(t *testing.T) {
			known := time.Now().Add(knownAfter)
			s := &server{peer: &tier.Peer{Lookup: func(context.Context, overlay.Query) (overlay.Result, error) {
				if time.Now().Before(known) {
					return overlay.Result{Complete: true, Miss: &overlay.Miss{Reason: overlay.MissUnknownKey}}, nil
				}
				return overlay.Result{Complete: true, Matches: []overlay.Match{{Contact: overlay.Contact{ID: "own"}}}}, nil
			}}}
			err := s.checkMachines(t.Context(), &spec.Job{Submitter: "own"}, []spec.Group{{}})
			if fault, _ := errors.AsType[*wire.Fault](err); (fault.GetKind() == wire.Fault_NO_MACHINE) != refused {
				t.Errorf("for a machine that is known after %v: %v", knownAfter, err)
			}
		})
	}
}
