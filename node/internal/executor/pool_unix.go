//go:build unix

package executor

import (
	"slices"
	"sync"
	"time"
)

// retireAfter is how long an idle supervisor waits for another command.
const retireAfter = 5 * time.Second

// supervisors is shared by all runners, so that a testnet of a thousand peers
// keeps as many processes as it runs commands at once.
var supervisors pool

func retireIdle() { supervisors.retire(time.Now()) }

// pool holds idle supervisors, the longest idle first.
type pool struct {
	mu    sync.Mutex
	idle  []*supervisorProcess
	timer *time.Timer // set while a round of retirement is due
	// maxIdle keeps idle supervisors from holding descriptors that a peer with few needs for other things.
	maxIdle int
}

// send hands a request to an idle supervisor, or else to a new one.
func (p *pool) send(request []byte, k kind) (*supervisorProcess, error) {
	for s := p.take(k); s != nil; s = p.take(k) {
		if _, err := s.socket.Write(request); err == nil {
			return s, nil
		}
		s.retire()
	}
	p.mu.Lock()
	p.maxIdle = max(1, maxCommands()/2)
	p.mu.Unlock()
	s, err := spawn(k)
	if err != nil {
		return nil, err
	}
	if _, err := s.socket.Write(request); err != nil {
		s.retire()
		return nil, err
	}
	return s, nil
}

func (p *pool) take(k kind) *supervisorProcess {
	p.mu.Lock()
	defer p.mu.Unlock()
	for i, s := range slices.Backward(p.idle) {
		if s.kind == k {
			p.idle = slices.Delete(p.idle, i, i+1)
			return s
		}
	}
	return nil
}

func (p *pool) put(s *supervisorProcess) {
	p.mu.Lock()
	kept := len(p.idle) < p.maxIdle
	if kept {
		s.idleSince = time.Now()
		p.idle = append(p.idle, s)
		p.schedule()
	}
	p.mu.Unlock()
	if !kept {
		s.retire()
	}
}

// schedule arranges the next round of retirement. The caller holds mu.
func (p *pool) schedule() {
	if p.timer == nil && len(p.idle) > 0 {
		due := time.Until(p.idle[0].idleSince.Add(retireAfter))
		p.timer = time.AfterFunc(due, func() { p.retire(time.Now().Add(-retireAfter)) })
	}
}

// retire ends the supervisors that have been idle since the cutoff.
func (p *pool) retire(cutoff time.Time) {
	p.mu.Lock()
	n := 0
	for n < len(p.idle) && !p.idle[n].idleSince.After(cutoff) {
		n++
	}
	old := slices.Clone(p.idle[:n])
	p.idle = slices.Delete(p.idle, 0, n)
	if p.timer != nil {
		p.timer.Stop()
		p.timer = nil
	}
	p.schedule()
	p.mu.Unlock()
	for _, s := range old {
		s.retire()
	}
}
