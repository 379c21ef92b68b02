package servicenode

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/orthant/orthant/node/internal/executor/container"
	"github.com/orthant/orthant/node/internal/routine"
	"github.com/orthant/orthant/space"
)

func TestARequirementChoosesTheRuntime(t *testing.T) {
	both := space.Machine{Labels: space.Labels{"apptainer": "yes", "podman": "yes"}}
	for _, c := range []struct {
		machine space.Machine
		need    string
		want    [2]string
	}{
		{both, "containers=yes", [2]string{"apptainer", "podman"}},
		{both, "podman=yes containers=yes", [2]string{"", "podman"}},
		{space.Machine{Labels: space.Labels{"apptainer": "no", "podman": "yes"}}, "apptainer!=yes", [2]string{"", "podman"}},
	} {
		need, err := space.ParseRequirement(c.need, nil)
		if got := runtimesFor(c.machine, need); err != nil || got != c.want {
			t.Errorf("%s: got %q, %v", c.need, got, err)
		}
	}
}

func TestFewIdleImagesAreKeptAndNotForLong(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sn := &Service{scope: routine.NewScope(), images: map[imageKey]*loadedImage{}}
		defer sn.scope.Stop()
		var all []*loadedImage
		for i := range maxIdleImages + 2 {
			l := &loadedImage{key: imageKey{source: container.Source{File: fmt.Sprint(i)}}, ready: make(chan struct{}), users: 1}
			l.ctx, l.drop = context.WithCancel(sn.scope.Context())
			close(l.ready)
			sn.images[l.key], all = l, append(all, l)
		}
		inUse, oldest, next := all[0], all[1], all[2]
		for _, l := range all[1:] {
			time.Sleep(time.Second)
			sn.leaveImage(l, nil)
		}
		if oldest.ctx.Err() == nil || next.ctx.Err() != nil {
			t.Error("the oldest did not go alone")
		}
		time.Sleep(keepImageFor)
		if synctest.Wait(); len(sn.images) != 1 || inUse.ctx.Err() != nil {
			t.Errorf("%d are left", len(sn.images))
		}
	})
}
