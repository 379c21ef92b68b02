package executor

import (
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/orthant/orthant/node/internal/executor/container"
	"github.com/orthant/orthant/node/internal/executor/sandbox"
	"github.com/orthant/orthant/node/internal/image"
)

const (
	// loadTimeout ends the wait for a registry that has stopped sending.
	loadTimeout = time.Hour
	// maxComplaint is how much is read of what a runtime printed.
	maxComplaint = 2 << 10
)

// An Image is one that commands can be run in. It lies among the work folders, and goes with them however the process ends.
type Image struct {
	loaded    container.Image
	workspace *Workspace
}

// Remove frees the image's room on disk. No command may be running in it.
func (i *Image) Remove() error { return i.workspace.Remove() }

// LoadImage fetches or unpacks an image for a runtime. A SIF is used where it is, and must stay there.
func (r *Runner) LoadImage(ctx context.Context, runtime string, source container.Source) (*Image, error) {
	if err := sandbox.CheckShared(r.shared, r.hidden); err != nil {
		return nil, err
	}
	if source.Reference.Local() && r.sandbox != nil {
		return nil, errors.New("a machine that confines commands keeps its own images from them; send the image as a file, made with podman save")
	}
	workspace, err := r.Prepare()
	if err != nil {
		return nil, err
	}
	workspace.soiled = true // a runtime may leave anything there
	loaded, err := r.load(ctx, workspace, runtime, source)
	if err != nil {
		return nil, errors.Join(err, workspace.Remove())
	}
	return &Image{loaded, workspace}, nil
}

func (r *Runner) load(ctx context.Context, workspace *Workspace, runtime string, source container.Source) (_ container.Image, err error) {
	dir, err := filepath.EvalSymlinks(workspace.Dir()) // a sandbox shows it at that path alone
	if err != nil {
		return nil, err
	}
	archive, original := filepath.Join(dir, container.ArchiveName), ""
	defer os.Remove(archive)
	if source.Kind != image.InRegistry {
		if source.File, err = filepath.Abs(source.File); err != nil {
			return nil, err
		}
		if original, err = readyArchive(source, archive); err != nil {
			return nil, err
		}
	}
	return container.Load(runtime, source, dir, func(step container.Step) (string, error) {
		command := Command{Args: step.Args, Env: step.Env, Timeout: loadTimeout, unconfined: !step.Steerable}
		var err error
		if original != "" && r.wrapperFor(command) != nil {
			command.Mounts = []Mount{{Source: original, Target: filepath.Join(workspace.Dir(), container.ArchiveName)}}
		} else if original != "" {
			err = os.Symlink(original, archive)
		}
		if err = errors.Join(err, os.Truncate(workspace.StdoutPath(), 0), os.Truncate(workspace.StderrPath(), 0)); err != nil {
			return "", err
		}
		if exit := r.Run(ctx, workspace, command); exit.Code != 0 {
			said := strings.Fields(string(head(workspace.StderrPath(), maxComplaint)))
			return "", fmt.Errorf("%s %s: %s", runtime, exit.Detail, strings.Join(said, " "))
		}
		return string(head(workspace.StdoutPath(), maxComplaint)), nil
	})
}

// readyArchive checks a file's kind, for which the job's word is not taken. It expands a compressed archive to
// a path, and returns the path of one that needs no expanding.
func readyArchive(source container.Source, expanded string) (original string, err error) {
	file, err := os.Open(source.File)
	if err != nil {
		return "", err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return "", err
	}
	switch kind, err := image.KindOf(file, info.Size()); {
	case err != nil:
		return "", err
	case kind != source.Kind:
		return "", errors.New("the file is of another kind than its job says")
	case kind == image.SIF:
		return "", nil
	case !image.Compressed(file):
		return source.File, nil
	}
	content, err := gzip.NewReader(file)
	if err != nil {
		return "", err
	}
	target, err := os.Create(expanded)
	if err != nil {
		return "", err
	}
	_, err = io.Copy(target, content)
	return "", errors.Join(err, target.Close())
}
