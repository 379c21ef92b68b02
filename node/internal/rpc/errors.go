package rpc

import (
	"errors"
	"fmt"
)

// The kinds of failure that survive the wire. Package node exports and explains them.
var (
	ErrInvalid     = errors.New("invalid input")
	ErrUnreachable = errors.New("the fleet is unreachable")
	ErrNoMachine   = errors.New("no machine can run the job")
)

// WithKind gives an error a kind without adding to its text.
func WithKind(kind, cause error) error { return kindError{kind, cause} }

// Invalid marks an error as the fault of the caller's input.
func Invalid(cause error) error { return WithKind(ErrInvalid, cause) }

// Invalidf is Invalid for a new error.
func Invalidf(format string, args ...any) error { return Invalid(fmt.Errorf(format, args...)) }

// Unreachable marks an error as a failure to reach the fleet or a peer.
func Unreachable(cause error) error { return WithKind(ErrUnreachable, cause) }

type kindError struct{ kind, cause error }

func (e kindError) Error() string   { return e.cause.Error() }
func (e kindError) Unwrap() []error { return []error{e.kind, e.cause} }

// BrokenError is a call that was not answered to its end, so the peer may or may not have acted on it.
type BrokenError struct{ Cause error }

func (e *BrokenError) Error() string {
	return "the peer stopped before it had answered: " + e.Cause.Error()
}

func (e *BrokenError) Unwrap() []error { return []error{ErrUnreachable, e.Cause} }
