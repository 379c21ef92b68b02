package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"

	"github.com/orthant/orthant/node"
)

// stdinInfo describes standard input without reading it. It is nil if that is no open file.
func (a *app) stdinInfo() fs.FileInfo {
	file, isFile := a.stdin.(*os.File)
	if !isFile {
		return nil
	}
	info, _ := file.Stat()
	return info
}

// namesStdin reports whether a path is - or another name for standard input, such as /dev/stdin.
func (a *app) namesStdin(path string) bool {
	info, err := os.Stat(path)
	return path == "-" || err == nil && os.SameFile(info, a.stdinInfo())
}

// fileFlag is a file to be read, and the flag or key that names it.
type fileFlag struct{ flag, path string }

// checkStdin refuses two readers of standard input, since the second would find nothing left.
func (a *app) checkStdin(files []fileFlag) error {
	info := a.stdinInfo()
	piped := info != nil && info.Mode()&fs.ModeNamedPipe != 0
	readers := slices.DeleteFunc(slices.Clone(files), func(f fileFlag) bool { return f.path != "-" && (!piped || !a.namesStdin(f.path)) })
	if len(readers) > 1 {
		return fmt.Errorf("%s and %s both read standard input; give one of them a file", readers[0].flag, readers[1].flag)
	}
	return nil
}

// noteIgnoredStdin points out a pipe or a redirected file that nothing will read.
func (a *app) noteIgnoredStdin(files []fileFlag) {
	info := a.stdinInfo()
	supplied := info != nil && (info.Mode()&fs.ModeNamedPipe != 0 && !isSpent(a.stdin) || info.Mode().IsRegular() && info.Size() > 0)
	if supplied && !slices.ContainsFunc(files, func(f fileFlag) bool { return a.namesStdin(f.path) }) {
		a.notef("hint: standard input is ignored; --stdin - gives it to the commands, and --each - runs one for each line")
	}
}

// spoolStdin copies each task's standard input to a temporary file if it is a stream, since
// a job's files are read twice: to hash them and to send them. Call remove even after an error.
func (a *app) spoolStdin(ctx context.Context, tasks []node.Task) (remove func(), err error) {
	copies := map[string]string{}
	remove = func() {
		for _, path := range copies {
			_ = os.Remove(path) // At worst it stays in the temporary folder.
		}
	}
	for i := range tasks {
		path := tasks[i].Stdin
		if sameFile(path, os.DevNull) {
			tasks[i].Stdin = ""
			continue
		}
		if info, err := os.Stat(path); path != "-" && (err != nil || info.Mode()&fs.ModeNamedPipe == 0) {
			continue
		}
		if copies[path] == "" {
			if copies[path], err = a.spool(ctx, path); err != nil {
				return remove, fmt.Errorf("--stdin: %w", err)
			}
		}
		tasks[i].Stdin = copies[path]
	}
	return remove, nil
}

// spool returns the path of the copy, whole or not.
func (a *app) spool(ctx context.Context, path string) (string, error) {
	file, err := os.CreateTemp("", "orthant-stdin-")
	if err != nil {
		return "", fmt.Errorf("%w; TMPDIR names the folder for a copy of it", err)
	}
	defer a.noteIfSlow("reading " + inputName(path) + "; the job starts when it ends")()
	// A read of a pipe cannot be interrupted, so it is left behind.
	copied := make(chan error, 1)
	go func() {
		_, err := readInput(path, a.stdin, func(r io.Reader) (int64, error) { return io.Copy(file, r) })
		copied <- err
	}()
	select {
	case err = <-copied:
	case <-ctx.Done():
		err = ctx.Err()
	}
	return file.Name(), cmp.Or(err, file.Close())
}
