package executor

import (
	"os/exec"
	"path/filepath"
	"sync"
	"time"
)

// rememberFor is how long a program's place on PATH is trusted: long enough to
// spare a batch of short commands the search, too short to hide an install.
const rememberFor = time.Second

// programs finds programs on a command's PATH, which may differ from the peer's.
type programs struct {
	mu    sync.Mutex
	found map[search]string
	since time.Time
}

type search struct{ name, path string }

// find returns the absolute path of the program that name means in the command's folder.
// Only a bare name is searched for; whether any other exists shows at its start.
func (p *programs) find(name, path string, seen mountView) (program string, ok bool) {
	switch {
	case filepath.IsAbs(name):
		return name, true
	case filepath.Base(name) != name:
		return filepath.Join(seen.dir, name), true
	}
	key := search{name, path}
	if program, ok := p.recall(key); ok {
		return program, true
	}
	sameEverywhere := true
	for _, dir := range filepath.SplitList(path) {
		if !filepath.IsAbs(dir) {
			dir, sameEverywhere = filepath.Join(seen.dir, dir), false
		}
		inside := filepath.Join(dir, name)
		outside := seen.behind(inside)
		if program, err := exec.LookPath(outside); err == nil {
			if outside != inside {
				return inside, true
			}
			if sameEverywhere {
				p.remember(key, program)
			}
			return program, true
		}
	}
	return "", false
}

func (p *programs) recall(key search) (program string, ok bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if time.Since(p.since) > rememberFor {
		p.found, p.since = map[search]string{}, time.Now()
	}
	program, ok = p.found[key]
	return program, ok
}

func (p *programs) remember(key search, program string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.found[key] = program
}
