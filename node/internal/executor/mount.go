package executor

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"

	"github.com/orthant/orthant/node/internal/executor/supervisor"
)

// A Mount shows a file or folder, read-only, in place of an empty one in a work folder.
// It lasts until that one is removed.
type Mount = supervisor.Mount

// mounting remembers whether this system lets commands have Mounts.
type mounting struct {
	mu           sync.Mutex
	known, works bool
}

// CanMount reports whether commands may have Mounts. It tries one the first time, and logs
// the answer. An error means that the machine is short of something, and cannot tell for now.
func (r *Runner) CanMount() (bool, error) {
	if r.sandbox != nil {
		return true, nil // whatever confines a command makes its mounts
	}
	m := &r.mounting
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.known {
		return m.works, nil
	}
	w, err := r.Prepare()
	if err != nil {
		return false, err
	}
	refusal := tryMount(w)
	// Removing the target ends a mount, so that must work too.
	if err := os.Remove(w.Dir()); refusal == nil {
		refusal = err
	}
	if err := w.Remove(); err != nil {
		r.log.Warn("cannot remove a work folder", "error", err)
	}
	for _, shortage := range [...]error{syscall.EMFILE, syscall.ENFILE, syscall.EAGAIN, syscall.ENOMEM} {
		if errors.Is(refusal, shortage) {
			return false, refusal
		}
	}
	if m.known, m.works = true, refusal == nil; m.works {
		r.log.Info("shared inputs are mounted read-only")
	} else {
		r.log.Info("shared inputs are copied, once for each command that runs at a time, since they cannot be mounted", "why", refusal)
	}
	return m.works, nil
}

// tryMount names no program, so a supervisor that gets as far as failing to start it has made the mount.
func tryMount(w *Workspace) error {
	reply, err := launch(context.Background(), &supervisor.Request{
		Dir: w.Dir(), Stdout: w.StdoutPath(), Stderr: w.StderrPath(), Mounts: []Mount{{Source: w.Dir(), Target: w.Dir()}},
	}, nil)
	if err != nil || reply.Ending == supervisor.NoStart {
		return err
	}
	return fmt.Errorf("mounting in a namespace: %w", syscall.Errno(reply.Errno))
}

// A mountView is a command's folder as the command sees it. The peer does not see its mounts.
type mountView struct {
	dir    string
	mounts []Mount
}

func mountViewOf(request *supervisor.Request) mountView {
	return mountView{request.Dir, request.Mounts}
}

const separator = string(filepath.Separator)

// behind translates a path as the command sees it into the path at which the peer finds the same file. It follows links
// itself, since one may lead into a mount or out of one.
func (v mountView) behind(path string) string {
	const maxLinks = 40 // as in the kernel
	rest, inside := strings.CutPrefix(path, v.dir+separator)
	if len(v.mounts) == 0 || !inside {
		return path
	}
	at := v.dir
	for links := 0; rest != ""; {
		var step string
		step, rest, _ = strings.Cut(rest, separator)
		next := filepath.Join(at, step)
		target, err := os.Readlink(v.source(next))
		if err != nil || links == maxLinks {
			at = next
			continue
		}
		if links, rest = links+1, target+separator+rest; filepath.IsAbs(target) {
			at = separator
		}
	}
	return v.source(at)
}

func (v mountView) source(path string) string {
	for _, m := range v.mounts {
		if below, mounted := strings.CutPrefix(path, m.Target); mounted && (below == "" || strings.HasPrefix(below, separator)) {
			return m.Source + below
		}
	}
	return path
}
