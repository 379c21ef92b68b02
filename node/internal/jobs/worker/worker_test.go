package worker

import (
	"fmt"
	"net"
	"strings"
	"testing"

	"github.com/orthant/orthant/node/internal/jobs/base"
	"github.com/orthant/orthant/node/internal/jobs/spec"
	"github.com/orthant/orthant/scheduler/job"
)

func TestAPeerHasPlacesForJobsUpToTheLimit(t *testing.T) {
	w := &Worker{peer: &base.Peer{}, group: base.NewGroup(), jobs: map[job.Key]*tenant{}}
	w.node = job.NewNode(nil, actions{w})
	defer w.group.Stop()
	greet := func(number int) error {
		s, _ := net.Pipe()
		defer s.Close()
		_, link, err := w.greet(&spec.Job{Hash: job.Key(fmt.Sprint(number))}, job.Greeting{}, s)
		link.Close()
		return err
	}
	for number := range MaxJobs {
		if err := greet(number); err != nil {
			t.Fatalf("job %d: %v", number+1, err)
		}
	}
	if err := greet(MaxJobs); err == nil || !strings.Contains(err.Error(), fmt.Sprint("limit of ", MaxJobs)) {
		t.Errorf("one job more gave %v", err)
	}
	if err := greet(0); err != nil {
		t.Errorf("a job that has a place gave %v", err)
	}
	w.node.Close("0")
	w.node.Flush(base.Now(), nil)
	if err := greet(MaxJobs); err != nil {
		t.Errorf("after one has ended: %v", err)
	}
}
