//go:build linux

package e2e

import (
	"slices"
	"testing"
)

// department is a fleet made with init. Its admin is named "admin".
type department struct {
	tb       testing.TB
	admin    *machine
	machines []*machine
}

// newDepartment starts an admin's peer that is too small for any command, and a machine for each --set text. It waits until all see all.
func newDepartment(tb testing.TB, sets ...string) *department {
	tb.Helper()
	d := &department{tb: tb, admin: newMachine(tb)}
	d.admin.orthant("init", "--admin", "admin").exits(0)
	d.admin.serve("--set", "name=office,cpu=0")
	for _, set := range sets {
		d.machine(nil, "--set", set)
	}
	for _, m := range append(d.machines, d.admin) {
		m.sees(len(sets) + 1)
	}
	return d
}

func (d *department) invite(flags ...string) (token string) {
	d.tb.Helper()
	return d.admin.orthant(append([]string{"invite"}, flags...)...).exits(0).output()
}

// machine adds one, with more flags for `invite` and for `node`.
func (d *department) machine(inviteFlags []string, nodeFlags ...string) *machine {
	d.tb.Helper()
	m := newMachine(d.tb).serve(slices.Concat([]string{"--join", d.invite(append(inviteFlags, "--machine")...)}, nodeFlags)...)
	d.machines = append(d.machines, m)
	return m
}

// user returns a home that has joined under a name, and runs no peer.
func (d *department) user(name string) *machine {
	d.tb.Helper()
	m := newMachine(d.tb)
	m.ID = decode[match](m.orthant("join", "--json", d.invite("--user", name)).exits(0)).ID
	return m
}
