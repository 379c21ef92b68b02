package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/orthant/orthant/node"
)

const (
	exitFailed      = 1
	exitUsage       = 2
	exitUnreachable = 3
	// exitOwnFailure keeps a failure of a single run apart from the codes of its command.
	exitOwnFailure = 125
)

// exitError ends the program with a code. With no err, all has been said already.
type exitError struct {
	code int
	err  error
}

func (e *exitError) Error() string {
	if e.err == nil {
		return fmt.Sprintf("exit code %d", e.code)
	}
	return e.err.Error()
}

func (e *exitError) Unwrap() error { return e.err }

// usageError marks err as bad usage or input. It keeps nil.
func usageError(err error) error {
	if err == nil {
		return nil
	}
	return &exitError{exitUsage, err}
}

func usageErrorf(format string, args ...any) error {
	return usageError(fmt.Errorf(format, args...))
}

// execute runs one command line and returns its exit code.
func (a *app) execute(args []string) int {
	root := commandsFor(a, args)
	root.SetArgs(args)
	cmd, err := root.ExecuteC()
	if err == nil {
		return 0
	}
	exit, coded := errors.AsType[*exitError](err)
	if !coded || exit.err != nil {
		for line := range strings.SplitSeq("orthant: "+strings.TrimSpace(err.Error()), "\n") {
			a.notef("%s", strings.ReplaceAll(line, "\t", "  "))
		}
	}
	switch {
	case coded:
		return exit.code
	case !a.started:
		a.notef("See '%s --help'.", cmd.CommandPath())
		return exitUsage
	case errors.Is(err, node.ErrInvalid):
		return exitUsage
	case errors.Is(err, node.ErrUnreachable):
		return exitUnreachable
	default:
		return exitFailed
	}
}
