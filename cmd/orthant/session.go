package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/orthant/orthant/node"
)

// session is one command's way into a fleet.
type session struct {
	*node.Client
	app *app
	// transient is set when the node lives in this process, and ends with it.
	transient bool
	// alone is set when the fleet is this machine.
	alone bool
	// swarmKey is the one that a transient node was given.
	swarmKey node.SwarmKey
	close    func()
}

// reach uses the peer that runs on the state folder. If a flag names a fleet, or
// no peer runs, it starts a short-lived node: a visitor of the fleet that is named
// or remembered, or else this machine alone.
func (a *app) reach(ctx context.Context) (*session, error) { return a.reachVia(ctx, "") }

// reachVia is reach for a job that may be handed to the peer via.
func (a *app) reachVia(ctx context.Context, via string) (*session, error) {
	if fleet, err := a.connect(ctx); !errors.Is(err, node.ErrNotRunning) {
		return fleet, err
	}
	config, err := a.transientConfig()
	if err != nil {
		return nil, err
	}
	if a.visit {
		return a.startTransient(ctx, config)
	}
	recalled, err := node.Recall(config)
	if err != nil {
		return nil, err
	}
	// A job that is handed to an address needs no other member.
	return a.visitRecalled(ctx, config, recalled, recalled.Unproven || strings.HasPrefix(via, "/"))
}

// reachJob is reach for a command on the job that args begins with, or on all
// jobs. It goes to the fleet that the job was sent to, and waits for that fleet
// only if the command has work to place there.
func (a *app) reachJob(ctx context.Context, command string, args []string) (*session, error) {
	var job string
	if len(args) > 0 {
		job = args[0]
	}
	if job == "" || !a.recallQuietly(job).Foreign {
		if fleet, err := a.connect(ctx); !errors.Is(err, node.ErrNotRunning) {
			return fleet, err
		}
	}
	config, err := a.transientConfig()
	if err != nil {
		return nil, err
	}
	config.Lazy = command != "retry"
	recalled, err := node.RecallJob(config, job)
	switch {
	case err != nil && !a.visit:
		return nil, err
	case err != nil, a.visit && recalled.Displaced:
		recalled = node.Recalled{Config: config}
	}
	if recalled.Config.Lazy {
		if recalled.PeerHost != "" {
			a.notef("the peer of %s was last started on %s; the jobs that it is running can be followed only there", a.dir, recalled.PeerHost)
		}
		return a.startTransient(ctx, recalled.Config)
	}
	fleet, err := a.visitRecalled(ctx, config, recalled, recalled.Unproven)
	if err == nil {
		a.noteIfAlone(fleet)
	}
	return fleet, err
}

// recallQuietly says where a job went, whatever the settings are. What cannot be read counts as the folder's own fleet.
func (a *app) recallQuietly(job string) node.Recalled {
	recalled, _ := node.RecallJob(node.Config{Dir: a.dir, Lazy: true, SkipProbe: true}, job)
	return recalled
}

func (a *app) transientConfig() (node.Config, error) {
	c, err := a.nodeConfig()
	c.Transient, c.HTTP, c.LAN, c.Relay, c.Listen, c.Announce = true, "", false, false, nil, nil
	c.Socket = ""
	return c, err
}

func namesFleet(c node.Config) bool { return len(c.Bootstrap) > 0 || c.Join != "" }

// visitRecalled enters the fleet that was recalled for the given configuration, and
// says so if the user did not name it. Unless that fleet is optional, it fails when
// no member answers: a batch that was meant for a fleet is not for one machine to run.
func (a *app) visitRecalled(ctx context.Context, given node.Config, recalled node.Recalled, optional bool) (*session, error) {
	fleet, err := a.startTransient(ctx, recalled.Config)
	switch unreachable := errors.Is(err, node.ErrUnreachable); {
	case namesFleet(given) || !namesFleet(recalled.Config):
	case unreachable && optional:
		a.notef("%v", err)
		return a.startTransient(ctx, given)
	case unreachable && recalled.Foreign:
		err = fmt.Errorf("%w\nnone of the members that the job remembers answers; try again later, or name one with --join or --bootstrap", err)
	case unreachable:
		err = fmt.Errorf("%w\nno peer runs on %s here, and none of the members that it remembers answers; try again later, "+
			"name a member with --join or --bootstrap, or have this machine do the work: start its peer with `orthant node`", err, a.dir)
	case err != nil || recalled.Foreign:
	case fleet.role(ctx) == node.RoleUser: // A user is not expected to run a peer.
	case recalled.PeerHost != "":
		a.notef("using the fleet that %s remembers; its peer was last started on %s, and this machine takes no work", a.dir, recalled.PeerHost)
	default:
		a.notef("using the fleet that %s remembers; no peer runs there, so this machine takes no work", a.dir)
	}
	return fleet, err
}

func (a *app) startTransient(ctx context.Context, config node.Config) (*session, error) {
	defer a.noteIfSlow("trying to reach the fleet")()
	n, err := node.Start(ctx, config)
	if err != nil {
		return nil, interruptedOr(ctx, err)
	}
	return &session{Client: n.Client, app: a, transient: true, alone: !namesFleet(config), swarmKey: config.SwarmKey, close: func() {
		if err := n.Close(); err != nil {
			a.log.Warn("could not close cleanly", "cause", err)
		}
	}}, nil
}

// endsWithCommand reports whether a job with no --via is led by this process. In a fleet with an authority a machine takes it.
func (s *session) endsWithCommand(ctx context.Context) bool {
	return s.transient && (s.alone || s.role(ctx) == "")
}

// role is empty in a fleet with no authority.
func (s *session) role(ctx context.Context) node.Role {
	if info, _ := s.Info(ctx); info.Member != nil { // If it fails, so does the next call.
		return info.Member.Role
	}
	return ""
}

func (a *app) noteIfAlone(fleet *session) {
	if fleet.alone {
		a.notef("using this machine alone: no peer runs on %s, and no --bootstrap is given", a.dir)
	}
}
