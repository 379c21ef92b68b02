package draft

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/orthant/orthant/node/internal/files"
	"github.com/orthant/orthant/node/internal/jobs/spec"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/node/internal/state"
)

// placeMarker, in the path of an input, is where its place in the work folder begins.
const placeMarker = "/./"

// avoidStateFolder says why a folder inside an input is not sent. One that is named as an input itself always is.
func avoidStateFolder(source string) string {
	if state.Folder(source).HasIdentity() {
		return "is a state folder of Orthant, and holds a private key"
	}
	return ""
}

// addInputs reads all that a task sends. Group is the task's place in the outline.
func (d *Draft) addInputs(task Task, outline *spec.Job, group int) (err error) {
	varies := func(path string) bool {
		_, template := task.splitInput(path)
		return outline.Varies(group, template)
	}
	if i := slices.IndexFunc(task.Shared, varies); i >= 0 {
		_, template := task.splitInput(task.Shared[i])
		return fmt.Errorf("the shared path %q differs from one subtask to the next; make it an input, or share the folder above it", template)
	}
	options := files.ScanOptions{Exclude: task.Exclude, Avoid: avoidStateFolder, CopyLinks: d.copiesLinks, Hashes: &d.hashes}
	common, err := files.Scan(slices.DeleteFunc(slices.Clone(task.Inputs), varies), options)
	if err != nil {
		return err
	}
	shared, err := files.Scan(task.Shared, options)
	if err != nil {
		return err
	}
	own, err := scanOwn(task, slices.DeleteFunc(slices.Clone(task.Inputs), func(path string) bool { return !varies(path) }), outline, group, options)
	if err != nil {
		return err
	}
	message := d.job.GetTasks()[group]
	commonAttributes, sharedAttributes, ownAttributes := &wire.InputAttributes{}, &wire.InputAttributes{}, &wire.InputAttributes{}
	message.Inputs, message.Shared = d.take(common, commonAttributes), d.take(shared, sharedAttributes)
	for _, found := range own {
		message.OwnInputs = append(message.OwnInputs, &wire.InputList{Inputs: d.take(found, ownAttributes)})
	}
	d.annex.Inputs = append(d.annex.Inputs, commonAttributes)
	d.annex.Shared = append(d.annex.Shared, sharedAttributes)
	d.annex.OwnInputs = append(d.annex.OwnInputs, ownAttributes)
	if task.Stdin != "" {
		if message.Stdin, err = d.addStdin(task.Stdin); err != nil {
			return fmt.Errorf("--stdin: %w", err)
		}
	}
	if task.Image != "" {
		if message.Image, err = d.addImage(task.Image); err != nil {
			return fmt.Errorf("--image: %w", err)
		}
	}
	return nil
}

// take records what a scan found, adds its attributes to a list, and returns what is signed of it.
func (d *Draft) take(found files.Inputs, list *wire.InputAttributes) []*wire.Input {
	maps.Copy(d.sources, found.Sources)
	for _, omission := range found.Skipped {
		d.skipped[omission.String()] = true
	}
	d.inputs = append(d.inputs, found.Entries...)
	signed, attributes := spec.PackInputs(found.Entries)
	list.Modes = append(list.Modes, attributes.GetModes()...)
	list.ModifiedUnixNanos = append(list.ModifiedUnixNanos, attributes.GetModifiedUnixNanos()...)
	return signed
}

// scanOwn fills in and scans some paths for each of a task's subtasks. An error is that of the first subtask that has one.
func scanOwn(task Task, paths []string, outline *spec.Job, group int, options files.ScanOptions) ([]files.Inputs, error) {
	if len(paths) == 0 {
		return nil, nil
	}
	g := &outline.Groups[group]
	own, faults := make([]files.Inputs, g.Count), make([]error, g.Count)
	var next, listedBytes atomic.Int64
	var failed atomic.Bool
	scan := func(i int) (err error) {
		filled, err := task.fillInputs(paths, outline, g.First+i)
		if err == nil {
			own[i], err = files.Scan(filled, options)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", outline.Describe(g.First+i), err)
		}
		// A large folder for each of many items is refused before its lists fill the memory.
		return spec.CheckSize(int(listedBytes.Add(int64(len(own[i].Entries) * len(files.Digest{})))))
	}
	var scanners sync.WaitGroup
	for range runtime.GOMAXPROCS(0) {
		scanners.Go(func() {
			for !failed.Load() {
				i := int(next.Add(1)) - 1
				if i >= g.Count {
					return
				}
				if faults[i] = scan(i); faults[i] != nil {
					failed.Store(true)
				}
			}
		})
	}
	scanners.Wait()
	return own, cmp.Or(faults...)
}

// splitInput cuts a path into the part that runs along the task's InputFolder, and the rest.
func (t Task) splitInput(path string) (plain, template string) {
	template = filepath.ToSlash(path)
	if t.InputFolder == "" {
		return "", template
	}
	for step := range strings.SplitSeq(filepath.ToSlash(t.InputFolder)+"/.", "/") {
		rest, along := strings.CutPrefix(template, step+"/")
		if !along {
			break
		}
		plain, template = plain+step+"/", rest
	}
	return plain, template
}

// fillInputs keeps the markers that were written, and lets no value add one, as "./a" would in "data/{}".
func (t Task) fillInputs(paths []string, outline *spec.Job, subtask int) (filled []string, err error) {
	for _, path := range paths {
		plain, template := t.splitInput(path)
		parts := strings.Split(template, placeMarker)
		for i := range parts {
			if parts[i], err = outline.FillPath(subtask, parts[i]); err != nil {
				return nil, err
			}
			for strings.Contains(parts[i], placeMarker) {
				parts[i] = strings.ReplaceAll(parts[i], placeMarker, "/")
			}
		}
		filled = append(filled, plain+strings.Join(parts, placeMarker))
	}
	return filled, nil
}

func (d *Draft) addStdin(path string) (*wire.Input, error) {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return nil, fmt.Errorf("%s is a folder; name a file", path)
	}
	return d.addLoneFile(path, "standard input")
}

// addLoneFile sends a file that has no place in a work folder. The name is for messages.
func (d *Draft) addLoneFile(path, name string) (*wire.Input, error) {
	found, err := files.Scan([]string{path}, files.ScanOptions{Hashes: &d.hashes})
	if err != nil {
		return nil, err
	}
	maps.Copy(d.sources, found.Sources)
	entry := files.Entry{Path: name, Digest: found.Entries[0].Digest, Size: found.Entries[0].Size}
	d.inputs = append(d.inputs, entry)
	return spec.PackInput(entry), nil
}
