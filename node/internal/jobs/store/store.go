// Package store keeps each job in a folder of its own: a bbolt record, and a tar
// archive for each large result. So damage to one job leaves the others whole,
// and several processes can keep jobs in one state folder.
package store

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/orthant/orthant/node/internal/jobs/spec"
)

// The rule by which ended jobs are removed.
const (
	keepFor    = 30 * 24 * time.Hour
	keepNewest = 10_000
)

const (
	recordName = "record.db"
	// partialName marks a copy until it is whole.
	partialName = "partial"
	sweptName   = ".swept"
)

// ErrUnknown means that no job, or more than one, has the ID.
var ErrUnknown = errors.New("unknown job")

// Folder holds a folder for each job.
type Folder string

func (f Folder) path(id string, name ...string) string {
	return filepath.Join(string(f), id, filepath.Join(name...))
}

// IDs lists the jobs.
func (f Folder) IDs() ([]string, error) {
	entries, err := os.ReadDir(string(f))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var ids []string
	for _, entry := range entries {
		if spec.IDPattern.MatchString(entry.Name()) {
			ids = append(ids, entry.Name())
		}
	}
	return ids, err
}

// WholeIDs leaves out the copies that have yet to get their first snapshot, which say nothing true of their jobs.
func (f Folder) WholeIDs() ([]string, error) {
	ids, err := f.IDs()
	return slices.DeleteFunc(ids, func(id string) bool { return !f.whole(id) }), err
}

func (f Folder) whole(id string) bool { return !exists(f.path(id, partialName)) }

// Resolve finds the one job whose ID starts with prefix, in this folder or among the whole copies in the others.
func (f Folder) Resolve(prefix string, others ...Folder) (string, error) {
	var ids []string
	for _, folder := range append(others, f) {
		if folder.Has(prefix) && (folder == f || folder.whole(prefix)) {
			return prefix, nil
		}
		list := folder.WholeIDs
		if folder == f {
			list = f.IDs
		}
		more, err := list()
		if err != nil {
			return "", err
		}
		ids = append(ids, more...)
	}
	slices.Sort(ids)
	return Pick(prefix, slices.Compact(ids))
}

// Pick finds the one of some IDs that starts with prefix. It reorders them.
func Pick(prefix string, ids []string) (string, error) {
	switch ids = slices.DeleteFunc(ids, func(id string) bool { return prefix == "" || !strings.HasPrefix(id, prefix) }); len(ids) {
	case 0:
		return "", fmt.Errorf("%w %.40q; `orthant jobs` lists this machine's, and with --fleet those of every peer that is up", ErrUnknown, prefix)
	case 1:
		return ids[0], nil
	}
	return "", fmt.Errorf("%w: %d jobs start with %q; give more of the ID", ErrUnknown, len(ids), prefix)
}

// Has reports whether there is a folder for a job, given its whole ID.
func (f Folder) Has(id string) bool { return spec.IDPattern.MatchString(id) && exists(f.path(id)) }

// Size is the bytes that a job's files take.
func (f Folder) Size(id string) (bytes int64) {
	_ = filepath.WalkDir(f.path(id), func(_ string, entry fs.DirEntry, err error) error {
		if err != nil {
			return nil // What has just been removed takes no room.
		}
		if info, err := entry.Info(); err == nil && !entry.IsDir() {
			bytes += info.Size()
		}
		return nil
	})
	return bytes
}

// RecordSize is the part of Size that is not archives.
func (f Folder) RecordSize(id string) int64 {
	info, err := os.Stat(f.path(id, recordName))
	if err != nil {
		return 0
	}
	return info.Size()
}

// Forsaken reports whether a job has not been written for as long as one that has ended is kept.
func (f Folder) Forsaken(id string, now time.Time) bool {
	info, err := os.Stat(f.path(id, recordName))
	return err == nil && now.Sub(info.ModTime()) > keepFor
}

// Remove deletes a job that is not open. A new job goes even if there is no descriptor to read its folder with.
func (f Folder) Remove(id string) error {
	os.Remove(f.path(id, unfinishedName))
	os.Remove(f.path(id, recordName))
	return os.RemoveAll(f.path(id))
}

// Sweep removes ended jobs that are older than keepFor, or beyond the newest keepNewest. It does so at most once a day.
func (f Folder) Sweep(now time.Time) error {
	if last, err := os.Stat(f.path(sweptName)); !exists(string(f)) || err == nil && now.Sub(last.ModTime()).Abs() < 24*time.Hour {
		return nil
	}
	return errors.Join(f.sweep(now, keepNewest), os.WriteFile(f.path(sweptName), nil, 0o600))
}

func (f Folder) sweep(now time.Time, keepMost int) error {
	ids, err := f.IDs()
	written := map[string]time.Time{}
	ids = slices.DeleteFunc(ids, func(id string) bool {
		info, err := os.Stat(f.path(id, recordName))
		if err == nil {
			written[id] = info.ModTime()
		}
		return err != nil || f.Unfinished(id)
	})
	slices.SortFunc(ids, func(a, b string) int { return written[b].Compare(written[a]) })
	for newer, id := range ids {
		if newer >= keepMost || now.Sub(written[id]) > keepFor {
			err = errors.Join(err, f.Remove(id))
		}
	}
	return err
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
