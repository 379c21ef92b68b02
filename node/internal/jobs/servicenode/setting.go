package servicenode

import (
	"context"
	"fmt"
	"slices"

	"github.com/orthant/orthant/node/internal/executor"
	"github.com/orthant/orthant/node/internal/files"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/node/internal/trees"
	"github.com/orthant/orthant/scheduler/job"
)

// setting is what one attempt's work folder gets besides its task's common inputs. All of it is in the cache until release.
type setting struct {
	own []files.Entry
	// products are unpacked in order, each over what is there.
	products []*wire.Product
	trees    []*trees.Tree
	image    *executor.Image
	briefing *wire.Briefing

	releases []func()
	loans    []*trees.Loan
}

// gather fetches what an attempt starts with. The caller releases the setting even after an error.
func (sn *Service) gather(ctx context.Context, t *tenant, a job.Attempt, in *inputs, s *setting) (err error) {
	g := t.GroupOf(a.Subtask)
	// Each part may fit by itself, and waiting for room would then never end.
	held := in.size()
	if s.own = g.InputsOf(a.Subtask); len(s.own) > 0 {
		held += files.TotalSize(files.Distinct(s.own))
		if err := t.cache.CheckFits(held); err != nil {
			return err
		}
		missing, release, err := t.cache.Hold(s.own)
		if err != nil {
			return err
		}
		s.releases = append(s.releases, release)
		if len(missing) > 0 {
			if err := sn.fetchFromLeader(ctx, t, s.own, false); err != nil {
				return err
			}
		}
	}
	if err := sn.gatherImage(ctx, t, g, s); err != nil {
		return err
	}
	if len(g.SharedFiles) > 0 {
		s.trees = append(s.trees, sn.sharedTree(t, in.group))
	}
	if s.briefing, err = sn.briefing(ctx, t, a); s.briefing == nil || err != nil {
		return err
	}
	for _, source := range []*wire.Source{s.briefing.GetSource(), s.briefing.GetCheckpoint()} {
		if source.GetProduct().Checked() == nil {
			continue
		}
		held += source.GetProduct().GetSize()
		if err := t.cache.CheckFits(held); err != nil {
			return err
		}
		shelf := &wire.Shelf{Holders: source.GetHolders(), Products: &wire.Products{}}
		shelf.Products.Add(int(min(source.GetSubtask(), uint32(t.Subtasks-1))), source.GetProduct())
		release, err := sn.fetchShelf(ctx, t, shelf, false)
		if err != nil {
			return err
		}
		s.releases, s.products = append(s.releases, release), append(s.products, source.GetProduct())
	}
	for i, awaited := range g.Awaited {
		if other := &t.Groups[awaited]; g.TakesProducts() && len(other.GetOutputs())+len(other.GetRequired()) > 0 {
			tree, err := sn.gatheredTree(ctx, t, in, awaited, s.briefing.GetVersions()[i], &held)
			if err != nil {
				return err
			}
			s.trees = append(s.trees, tree)
		}
	}
	return nil
}

// layOut puts a setting into a work folder that has the common inputs already, and returns the mounts that the command needs.
func (t *tenant) layOut(s *setting, workDir string) (mounts []executor.Mount, err error) {
	if err := t.cache.Place(s.own, workDir); err != nil {
		return nil, err
	}
	for _, product := range s.products {
		if err := t.unpack(product, workDir); err != nil {
			return nil, fmt.Errorf("cannot lay out the files of an earlier command: %w", err)
		}
	}
	for _, tree := range s.trees {
		loan, err := tree.Lend(workDir)
		if err != nil {
			return nil, err
		}
		s.loans, mounts = append(s.loans, loan), append(mounts, loan.Mounts...)
	}
	return mounts, nil
}

func (s *setting) lent() (roots []string) {
	for _, tree := range s.trees {
		roots = append(roots, tree.Roots()...)
	}
	return roots
}

// release comes before the outputs are collected, so that nothing shared is among them. A second call does nothing.
func (s *setting) release() {
	for _, loan := range slices.Backward(s.loans) {
		loan.Return()
	}
	for _, release := range s.releases {
		release()
	}
	s.loans, s.releases = nil, nil
}
