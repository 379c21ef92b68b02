package presence

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
)

// RootVariable names the folder in which a peer in a container finds its host's dev, proc and run.
const RootVariable = "ORTHANT_HOST_ROOT"

// A source is one kind of sign.
type source interface {
	// look reports a sign that has appeared since the last call.
	look(context.Context) (Sign, bool)
}

// A Sensor looks for signs of the owner. It is not safe for concurrent use.
type Sensor struct {
	// Watches names each kind of sign that this host has.
	Watches []string
	// SeesDesktop is false if the use of a graphical session may go unnoticed.
	SeesDesktop bool
	sources     []source
}

// NewSensor fails on a host with no sign that can be read.
func NewSensor() (*Sensor, error) {
	if runtime.GOOS != "linux" {
		return nil, fmt.Errorf("only on Linux can a peer tell whether the machine is in use, and this is %s", runtime.GOOS)
	}
	return newSensor(cmp.Or(os.Getenv(RootVariable), "/"))
}

func newSensor(root string) (*Sensor, error) {
	s := &Sensor{}
	if t, found := findTerminals(root); found {
		s.Watches, s.sources = append(s.Watches, "terminals"), append(s.sources, t)
	}
	if i, found := findInterrupts(root); found {
		s.Watches, s.sources = append(s.Watches, "the built-in keyboard and pointer"), append(s.sources, i)
	}
	if l, found := findLogind(root); found {
		s.Watches, s.sources, s.SeesDesktop = append(s.Watches, "graphical sessions"), append(s.sources, l), true
	}
	if len(s.sources) == 0 {
		return nil, errors.New("nothing here shows whether the machine is in use: there is no /dev/pts, no keyboard in /proc/interrupts, and no logind")
	}
	return s, nil
}

// Look returns the signs that have appeared since the last call.
func (s *Sensor) Look(ctx context.Context) (signs []Sign) {
	for _, source := range s.sources {
		if sign, seen := source.look(ctx); seen {
			signs = append(signs, sign)
		}
	}
	return signs
}
