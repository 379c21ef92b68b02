package servicenode

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/orthant/orthant/node/internal/files"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/node/internal/trees"
)

// shelvesAtOnce is how many holders the products of one task are fetched from at a time.
const shelvesAtOnce = 4

// forest has a job's read-only trees, under the service's lock.
type forest struct {
	// shared has the tree of each task as submitted. Tasks with the same shared inputs have the same one.
	shared   map[int]sharedTree
	gathered map[gathering]*gatheredTree
}

type sharedTree struct {
	*trees.Tree
	roots []string
}

// gathering is one version of the products of a task, for as long as a task that comes after it is at work here.
type gathering struct {
	user    *inputs
	group   int
	version string
}

type gatheredTree struct {
	// turn is held by the attempt that fetches the products. If that fails, the next one tries.
	turn chan struct{}
	tree *trees.Tree
	// size is that of the products in it.
	size int64
	// spoilt is set once the cache has dropped one of them before it was unpacked.
	spoilt atomic.Bool
}

// sharedTree is built at its first use, from inputs that the attempt holds.
func (sn *Service) sharedTree(t *tenant, group int) *trees.Tree {
	sn.mu.Lock()
	defer sn.mu.Unlock()
	if known, made := t.forest.shared[group]; made {
		return known.Tree
	}
	if t.forest.shared == nil {
		t.forest.shared = map[int]sharedTree{}
	}
	g := &t.Groups[group]
	roots := files.Roots(g.SharedFiles, g.Files)
	for other, known := range t.forest.shared {
		if slices.Equal(known.roots, roots) && slices.Equal(t.Groups[other].SharedFiles, g.SharedFiles) {
			t.forest.shared[group] = known
			return known.Tree
		}
	}
	tree := sn.trees.Tree(roots, func(dir string, readOnly bool) error {
		if readOnly {
			return t.cache.LinkTree(g.SharedFiles, dir)
		}
		return t.cache.Place(g.SharedFiles, dir)
	})
	t.forest.shared[group] = sharedTree{tree, roots}
	sn.atEnd(t.ctx, tree.Remove)
	return tree
}

// atEnd cleans up when ctx ends, unless the peer is stopping: commands may then still be running, and all goes with the work folders.
func (sn *Service) atEnd(ctx context.Context, cleanUp func()) {
	context.AfterFunc(ctx, func() { sn.scope.Go(cleanUp) })
}

// gatheredTree has TASK/INDEX for each product of a task. It is fetched and unpacked once, however many commands use it.
// It must fit in the cache beside what the attempt holds already, and is added to that.
func (sn *Service) gatheredTree(ctx context.Context, t *tenant, user *inputs, group int, version []byte, held *int64) (*trees.Tree, error) {
	key := gathering{user, group, string(version)}
	sn.mu.Lock()
	if t.forest.gathered == nil {
		t.forest.gathered = map[gathering]*gatheredTree{}
	}
	if t.forest.gathered[key] == nil {
		t.forest.gathered[key] = &gatheredTree{turn: make(chan struct{}, 1)}
		sn.atEnd(user.ctx, func() { sn.update(func() { delete(t.forest.gathered, key) }) })
	}
	g := t.forest.gathered[key]
	sn.mu.Unlock()

	select {
	case g.turn <- struct{}{}:
		defer func() { <-g.turn }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if g.tree != nil && !g.spoilt.Swap(false) {
		*held += g.size
		return g.tree, nil
	}
	g.tree = nil
	shelves, err := sn.catalogue(ctx, t, group, version)
	if err != nil {
		return nil, err
	}
	g.size = files.TotalSize(files.Distinct(blobsOn(t, shelves...)))
	*held += g.size
	if err := t.cache.CheckFits(*held); err != nil {
		return nil, err
	}
	release, err := sn.fetchShelves(ctx, t, shelves, t.Groups[user.group].Count > 1)
	if err != nil {
		return nil, err
	}
	name := t.Groups[group].GetName()
	g.tree = sn.trees.Tree([]string{name}, func(dir string, _ bool) error {
		err := t.unpackShelves(shelves, filepath.Join(dir, name))
		if errors.Is(err, files.ErrDamaged) {
			g.spoilt.Store(true)
		}
		return err
	})
	sn.atEnd(user.ctx, g.tree.Remove)
	context.AfterFunc(user.ctx, release)
	return g.tree, nil
}

// fetchShelves tries every one, so that the request manager hears at once of all that is lost.
func (sn *Service) fetchShelves(ctx context.Context, t *tenant, shelves []*wire.Shelf, spread bool) (release func(), err error) {
	var fetching errgroup.Group
	fetching.SetLimit(shelvesAtOnce)
	releases := make([]func(), len(shelves))
	for i, shelf := range shelves {
		fetching.Go(func() (err error) {
			releases[i], err = sn.fetchShelf(ctx, t, shelf, spread)
			return err
		})
	}
	release = sync.OnceFunc(func() {
		for _, one := range releases {
			if one != nil {
				one()
			}
		}
	})
	if err = fetching.Wait(); err != nil {
		release()
	}
	return release, err
}

func (t *tenant) unpackShelves(shelves []*wire.Shelf, dir string) error {
	err := os.Mkdir(dir, 0o755)
	for _, shelf := range shelves {
		shelf.GetProducts().Each(t.Subtasks, func(s int, product *wire.Product) {
			folder := filepath.Join(dir, strconv.FormatInt(t.Index(s), 10))
			if err == nil {
				err = os.Mkdir(folder, 0o755)
			}
			if err == nil {
				err = t.unpack(product, folder)
			}
		})
	}
	return err
}
