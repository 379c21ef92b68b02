package servicenode

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/orthant/orthant/node/internal/executor"
	"github.com/orthant/orthant/node/internal/executor/container"
	"github.com/orthant/orthant/node/internal/image"
	"github.com/orthant/orthant/node/internal/jobs/spec"
	"github.com/orthant/orthant/node/internal/jobs/tier"
	"github.com/orthant/orthant/node/internal/routine"
	"github.com/orthant/orthant/scheduler/job"
	"github.com/orthant/orthant/space"
)

const (
	// keepImageFor is how long an image that no job uses waits for its submitter's next.
	keepImageFor = 15 * time.Minute
	// maxIdleImages bounds the room on disk that such images take.
	maxIdleImages = 4
	// retryImageAfter keeps each of a job's many subtasks from trying an image that will not load.
	retryImageAfter = 30 * time.Second
)

// An imageKey says who may share a loaded image: one submitter's jobs, or one job if its reference may come to mean another image.
type imageKey struct {
	submitter peer.ID
	job       job.Key
	source    container.Source
	// runtimes are those to try, in order. One or both may be empty.
	runtimes [2]string
}

// loadedImage is under the service's lock, except that image, err and ended are set before ready is closed.
type loadedImage struct {
	key   imageKey
	ready chan struct{}
	image *executor.Image
	err   error
	ended time.Duration
	// ctx ends when the image is to go.
	ctx  context.Context
	drop context.CancelFunc
	// users counts the jobs, which are in tenants, and the attempts, which may outlast them.
	users     int
	tenants   map[*tenant]bool
	idleSince time.Duration
}

// noImage is an image that this machine could not load. Another machine may.
type noImage struct{ error }

func (l *loadedImage) isReady() bool {
	select {
	case <-l.ready:
		return true
	default:
		return false
	}
}

// runtimesFor puts Apptainer first, as it starts a command sooner. A requirement that names one runtime gets that one.
func runtimesFor(machine space.Machine, need space.Requirement) (runtimes [2]string) {
	asked := func(name string) bool {
		return slices.ContainsFunc(need.Terms(), func(t space.Term) bool { return t.Key() == name && !t.Negated() })
	}
	for i, name := range [...]string{image.Apptainer, image.Podman} {
		if machine.Labels[name] == image.Present && (asked(name) || !asked(image.Apptainer) && !asked(image.Podman)) {
			runtimes[i] = name
		}
	}
	return runtimes
}

func (sn *Service) imageKeyOf(t *tenant, g *spec.Group) imageKey {
	source := container.Source{Kind: image.Kind(g.GetImage().GetKind()), Reference: image.Reference(g.GetImage().GetReference())}
	key := imageKey{submitter: t.Submitter, source: source, runtimes: runtimesFor(sn.Machine, g.Requirement)}
	if g.ImageFile != nil {
		key.source.File = t.cache.Path(g.ImageFile.Digest)
	} else if !source.Reference.Pinned() {
		key.job = t.Hash
	}
	switch image.Label(source.Kind, source.Reference) {
	case image.Apptainer:
		key.runtimes[1] = ""
	case image.Podman:
		key.runtimes[0] = ""
	}
	return key
}

// gatherImage adds a task's image, if it has one, to an attempt's setting. The first attempt that needs it has it loaded.
func (sn *Service) gatherImage(ctx context.Context, t *tenant, g *spec.Group, s *setting) error {
	if g.GetImage() == nil {
		return nil
	}
	l := sn.useImage(t, sn.imageKeyOf(t, g))
	s.releases = append(s.releases, func() { sn.leaveImage(l, nil) })
	select {
	case <-l.ready:
	case <-ctx.Done():
		return ctx.Err()
	}
	if s.image = l.image; l.err != nil {
		return noImage{fmt.Errorf("cannot load the image %s: %w", cmp.Or(g.GetImage().GetReference(), g.GetImage().GetFile().GetPath()), l.err)}
	}
	return nil
}

func (sn *Service) useImage(t *tenant, key imageKey) *loadedImage {
	sn.mu.Lock()
	defer sn.mu.Unlock()
	l := sn.images[key]
	if l == nil || l.isReady() && l.err != nil && tier.Now()-l.ended > retryImageAfter {
		l = &loadedImage{key: key, ready: make(chan struct{}), tenants: map[*tenant]bool{}}
		l.ctx, l.drop = context.WithCancel(sn.scope.Context())
		sn.images[key] = l
		sn.scope.Go(func() { sn.loadImage(l) })
	}
	if l.users++; !l.tenants[t] {
		l.tenants[t], l.users = true, l.users+1
		sn.atEnd(t.ctx, func() { sn.leaveImage(l, t) })
	}
	return l
}

// loadImage returns once the image has been removed again.
func (sn *Service) loadImage(l *loadedImage) {
	l.image, l.err = sn.tryRuntimes(l.ctx, l.key)
	l.ended = tier.Now()
	close(l.ready)
	// When the peer stops, commands may still be running, and the image goes with the work folders.
	if <-l.ctx.Done(); l.image != nil && sn.scope.Context().Err() == nil {
		if err := l.image.Remove(); err != nil {
			sn.peer.Log.Warn("cannot remove an image", "error", err)
		}
	}
}

func (sn *Service) tryRuntimes(ctx context.Context, key imageKey) (*executor.Image, error) {
	var failures []string
	for _, runtime := range key.runtimes {
		if runtime == "" {
			continue
		}
		began := tier.Now()
		loaded, err := sn.Runner.LoadImage(ctx, runtime, key.source)
		if err == nil {
			sn.peer.Log.Info("loaded an image", "runtime", runtime, "took", tier.Now()-began)
			return loaded, nil
		}
		failures = append(failures, err.Error())
	}
	return nil, errors.New(cmp.Or(strings.Join(slices.Compact(failures), "; "), "the machine has no runtime for it"))
}

// leaveImage is called for each attempt, with no tenant, and for each job.
func (sn *Service) leaveImage(l *loadedImage, t *tenant) {
	sn.mu.Lock()
	defer sn.mu.Unlock()
	delete(l.tenants, t)
	if l.users--; l.users > 0 {
		return
	}
	if !l.isReady() || l.err != nil || l.key.job != "" {
		sn.dropImage(l)
		return
	}
	l.idleSince = tier.Now()
	sn.dropIdleImages()
	sn.scope.Go(func() {
		if routine.Sleep(l.ctx, keepImageFor) {
			sn.mu.Lock()
			defer sn.mu.Unlock()
			sn.dropIdleImages()
		}
	})
}

// dropIdleImages drops those that have waited too long, and the oldest if there are too many.
func (sn *Service) dropIdleImages() {
	var idle []*loadedImage
	for _, l := range sn.images {
		if l.users == 0 {
			idle = append(idle, l)
		}
	}
	slices.SortFunc(idle, func(a, b *loadedImage) int { return cmp.Compare(b.idleSince, a.idleSince) })
	for i, l := range idle {
		if i >= maxIdleImages || tier.Now()-l.idleSince >= keepImageFor {
			sn.dropImage(l)
		}
	}
}

func (sn *Service) dropImage(l *loadedImage) {
	if l.drop(); sn.images[l.key] == l {
		delete(sn.images, l.key)
	}
}
