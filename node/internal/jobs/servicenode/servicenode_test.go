package servicenode

import (
	"fmt"
	"net"
	"strings"
	"testing"

	"github.com/orthant/orthant/node/internal/jobs/spec"
	"github.com/orthant/orthant/node/internal/jobs/tier"
	"github.com/orthant/orthant/node/internal/routine"
	"github.com/orthant/orthant/scheduler/job"
)

func TestAPeerHasPlacesForJobsUpToTheLimit(t *testing.T) {
	sn := &Service{peer: &tier.Peer{}, scope: routine.NewScope(), jobs: map[job.Key]*tenant{}}
	sn.node = job.NewNode(nil, actions{sn})
	defer sn.scope.Stop()
	greet := func(number int) error {
		s, _ := net.Pipe()
		defer s.Close()
		_, link, err := sn.greet(&spec.Job{Hash: job.Key(fmt.Sprint(number))}, job.Greeting{}, s)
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
	sn.node.Close("0")
	sn.node.Flush(tier.Now(), nil)
	if err := greet(MaxJobs); err != nil {
		t.Errorf("after one has ended: %v", err)
	}
}
