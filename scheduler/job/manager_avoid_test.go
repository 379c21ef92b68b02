package job_test

import (
	"testing"
	"time"

	"github.com/orthant/orthant/scheduler"
	"github.com/orthant/orthant/scheduler/job"
)

// orderer counts the commands that a manager starts.
type orderer struct {
	recruiter
	started int
}

func (o *orderer) Doubt(job.Peer, []job.Attempt)     {}
func (o *orderer) Order(_ job.Peer, order job.Order) { o.started += len(order.Start) }

func TestARetryWaitsToSeeWhetherTheOnlyOtherMachineIsBack(t *testing.T) {
	policy, _ := scheduler.ByName("")
	actions := &orderer{}
	m := job.NewManager(job.ManagerConfig{Policy: policy, Work: func(int) float64 { return 1 }, Actions: actions})
	machines := []job.Machine{{ID: "failed", Slots: 1, Speed: 1}, {ID: "restarted", Slots: 1, Speed: 1}}
	m.Found(0, machines, true, true)
	m.Linked(0, "failed")
	m.Linked(0, "restarted")
	m.Unlinked(0, "restarted")
	m.Avoid(0, []job.Peer{"failed"})
	m.Lend([]job.Attempt{{Number: 2}})
	if m.Offered(0, "failed", 1); actions.started != 0 {
		t.Fatal("it went straight back to the machine that failed it")
	}
	if err := m.Flush(time.Second); err != nil {
		t.Fatal(err)
	}
	m.Found(time.Second, machines[:1], true, true)
	if m.Offered(time.Second, "failed", 1); actions.started != 1 {
		t.Error("it still waits for a machine that is gone")
	}
}
