package node

import (
	"cmp"
	"context"
	"errors"
	"reflect"
	"slices"

	"github.com/orthant/orthant/node/internal/resources"
	"github.com/orthant/orthant/node/internal/rpc"
)

// Reloaded is the outcome of a reload. It names settings by their keys in the config file.
type Reloaded struct {
	// Applied have changed since the start or the last reload, and are in force.
	Applied []string `json:"applied"`
	// NeedRestart differ from those of the start, which stay in force.
	NeedRestart []string `json:"need_restart"`
}

var reloadMethod = rpc.JSON[struct{}, Reloaded]("/orthant/local/reload/1")

// Reload makes the client's peer read its settings again, by its [Config.OnReload].
func (c *Client) Reload(ctx context.Context) (Reloaded, error) {
	return reloadMethod.Ask(ctx, c.open, struct{}{})
}

func (n *Node) reload(ctx context.Context, _ struct{}) (Reloaded, error) {
	if n.settings.OnReload == nil {
		return Reloaded{}, rpc.Invalidf("this peer has no config file to read again; only one that `orthant node` started has")
	}
	return n.settings.OnReload(ctx, n)
}

// Reconfigure gives a running peer the Allow, Trust, Machine, Consumable, WhenIdle, CacheSize and KeepSize of a
// Config. It checks the other fields, and leaves them as they were at the start. No running command is stopped,
// and after an error nothing has changed.
//
// The machine's name, its number of GPUs and its federation are fixed too. It returns the keys of those that differ.
func (n *Node) Reconfigure(ctx context.Context, config Config) (fixed []string, err error) {
	n.reconfiguring.Lock()
	defer n.reconfiguring.Unlock()
	if n.role != rolePeer || n.ctx.Err() != nil || n.draining.Load() {
		return nil, rpc.Invalid(errors.New("only a lasting peer that is not shutting down can be given other settings"))
	}
	next, err := config.parse()
	if err != nil {
		return nil, err
	}
	if err := n.checkLists(next.startLists); err != nil {
		return nil, err
	}
	// It takes a restart, which a bad one would then prevent.
	if !slices.Equal(next.Share, n.settings.Share) {
		if _, err := next.confinement(true); err != nil {
			return nil, err
		}
	}
	described, fixed, err := n.resources.Redescribed(config.machine(n.role))
	if err != nil {
		return nil, err
	}
	applyWhenIdle, err := n.ownerWatch.Prepare(config.WhenIdle)
	if err != nil {
		return nil, err
	}

	n.lists.Store(&next.startLists)
	n.tiers.serviceNode.ReviewSubmitters()
	n.scribe.TrustChanged()
	n.tiers.shared.Cache.SetLimit(cmp.Or(config.CacheSize, defaultCacheSize))
	n.tiers.requests.SetKeepSize(cmp.Or(config.KeepSize, defaultKeepSize))
	applyWhenIdle()
	err = n.adoptDescription(ctx, described)
	n.watches.Return()
	return fixed, err
}

// adoptDescription returns once the peer has found its new place, if it needs one, or has tried for a while.
func (n *Node) adoptDescription(ctx context.Context, next resources.Description) error {
	if reflect.DeepEqual(next.Whole(), n.resources.Whole()) {
		n.resources.Replace(next)
		return nil
	}
	select {
	case <-n.standing.Placed():
	default:
	}
	moved, err := n.member.Redescribe(func() { n.resources.Replace(next) })
	n.tiers.serviceNode.Redescribe(next.Whole())
	if moved {
		ctx, cancel := context.WithTimeout(ctx, joinPatience)
		defer cancel()
		select {
		case <-n.standing.Placed():
		case <-ctx.Done():
		}
	}
	return err
}
