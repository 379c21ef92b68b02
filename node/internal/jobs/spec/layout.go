package spec

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"sync"

	"github.com/orthant/orthant/node/internal/files"
	"github.com/orthant/orthant/node/internal/jobs/wire"
)

// attributes is one task's part of an annex.
type attributes struct{ inputs, shared, own *wire.InputAttributes }

func attributesOf(annex *wire.Annex, task int) attributes {
	pick := func(all []*wire.InputAttributes) *wire.InputAttributes {
		if task < len(all) {
			return all[task]
		}
		return nil
	}
	return attributes{pick(annex.GetInputs()), pick(annex.GetShared()), pick(annex.GetOwnInputs())}
}

// layOut reads a task's inputs of each kind. One that is named twice, as by `--input . --shared data`, is kept once.
func (g *Group) layOut(with attributes) (err error) {
	g.SharedFiles, g.Files = unpackInputs(g.GetShared(), with.shared, 0), unpackInputs(g.GetInputs(), with.inputs, 0)
	taken := layout{awaited: g.GetAfter(), shared: map[string]files.Entry{}, common: map[string]files.Entry{}}
	if g.SharedFiles, err = taken.addNew(g.SharedFiles, taken.shared); err != nil {
		return err
	}
	if g.Files, err = taken.addNew(g.Files, taken.common); err != nil {
		return err
	}
	if lists := len(g.GetOwnInputs()); lists > 0 && lists != g.Count {
		return fmt.Errorf("it has %d lists of inputs for %d subtasks", lists, g.Count)
	}
	listed := 0
	for _, list := range g.GetOwnInputs() {
		own, err := taken.addNew(unpackInputs(list.GetInputs(), with.own, listed), nil)
		if err != nil {
			return err
		}
		g.OwnInputs, listed = append(g.OwnInputs, own), listed+len(list.GetInputs())
	}
	g.Needed = slices.Concat(g.Files, g.SharedFiles)
	if g.GetStdin() != nil {
		g.StdinFile = new(unpackInput(g.GetStdin()))
		g.Needed, err = append(g.Needed, *g.StdinFile), checkStdin(g.GetStdin())
	}
	g.InputBytes = files.TotalSize(g.Needed)
	needed, shared := g.Needed, g.SharedFiles
	g.commonDigest = sync.OnceValue(func() string { return digestOfEntries(needed) + digestOfEntries(shared) })
	return err
}

// InputsOf returns the inputs that a subtask has to itself.
func (g *Group) InputsOf(subtask int) []files.Entry {
	if g.OwnInputs == nil {
		return nil
	}
	return g.OwnInputs[subtask-g.First]
}

// layout is what a task's work folders have so far, by path.
type layout struct {
	// awaited are the folders in which the files of other tasks go.
	awaited        []string
	shared, common map[string]files.Entry
}

// addNew returns the entries that are new, and adds them to a map unless that is nil.
func (l layout) addNew(entries []files.Entry, to map[string]files.Entry) (admitted []files.Entry, err error) {
	if err := files.CheckEntries(entries); err != nil {
		return nil, err
	}
	for _, e := range entries {
		switch isNew, err := l.isNew(e); {
		case err != nil:
			return nil, fmt.Errorf("input %.200q %w", e.Path, err)
		case isNew:
			admitted = append(admitted, e)
		}
	}
	for _, e := range admitted {
		if to != nil {
			to[e.Path] = e
		}
	}
	return admitted, nil
}

func (l layout) isNew(e files.Entry) (bool, error) {
	for _, list := range [...]map[string]files.Entry{l.shared, l.common} {
		if other, taken := list[e.Path]; taken && (other.Digest != e.Digest || other.Dir != e.Dir || other.Link != e.Link) {
			return false, errors.New("is the place of two different inputs; rename one")
		} else if taken {
			return false, nil
		}
	}
	for above := e.Path; above != "."; above = path.Dir(above) {
		_, shared := l.shared[above]
		switch common, taken := l.common[above]; {
		case shared:
			return false, fmt.Errorf("lies in the shared input %.200q, which is read-only", above)
		case taken && !common.Dir:
			return false, fmt.Errorf("lies below the input %.200q, which is no folder", above)
		case !slices.Contains(l.awaited, above):
		case above == e.Path && !e.Dir:
			// A task is often named after its program, which a later task has no use for.
			return false, nil
		default:
			return false, fmt.Errorf("is where the files of task %.80q go; rename one", above)
		}
	}
	return true, nil
}

func checkStdin(stdin *wire.Input) error {
	if stdin.GetDir() || stdin.GetLink() != "" || stdin.GetSameAs() != "" {
		return errors.New("the standard input must be a file")
	}
	return files.CheckEntries([]files.Entry{unpackInput(stdin)})
}
