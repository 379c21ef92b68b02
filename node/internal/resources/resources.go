// Package resources describes the machine that a peer offers: what it has, and what of that is free.
package resources

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"math"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/orthant/orthant/node/internal/executor/sandbox"
	"github.com/orthant/orthant/node/internal/probe"
	"github.com/orthant/orthant/node/internal/rpc"
	"github.com/orthant/orthant/space"
)

const (
	federationLabel = "federation"
	// RelayLabel is what hidden peers look up to find a relay.
	RelayLabel = "relay"
	// RelayValue is that label's value on a relay.
	RelayValue = "yes"
	// maxDevices bounds the GPUs that are handed out, whatever count the owner gives.
	maxDevices = 4096
)

// Config is what a peer's settings say of its machine.
type Config struct {
	// Probe asks the host what it has. Disk is measured at WorkDir.
	Probe   bool
	WorkDir string
	// Given overrides and adds to that.
	Given space.Machine
	// Consumable names further attributes that running commands use up.
	Consumable []string
	// These four become labels.
	Federation      string
	Relay, WhenIdle bool
	Sandbox         space.Labels
	Log             *slog.Logger
}

// A Description is the part of a machine that a reload can change.
type Description struct {
	// whole has nothing granted and the host idle: its Free names the consumable attributes.
	whole space.Machine
	// probed holds the attributes that have the host's figures, and given what the owner said in their place.
	probed map[string]bool
	given  space.Machine
}

// Resources describes the machine that a peer offers.
type Resources struct {
	// Once the peer has started, current is read only through described.
	mu      sync.Mutex
	current Description
	first   Config
	// host is nil if it was not probed.
	host *probe.Host
	// GPUs names the devices that commands get.
	GPUs []string
	// Granted returns what running commands hold. It is called on the overlay's
	// loop, so it must be quick, and is set before the peer joins.
	Granted func() space.Amounts
}

// Describe probes the host, and applies what its owner says.
func Describe(ctx context.Context, c Config) (*Resources, error) {
	r := &Resources{
		current: Description{
			whole:  space.Machine{Name: c.Given.Name, Capacity: space.Amounts{}, Free: space.Amounts{}, Labels: space.Labels{}},
			probed: make(map[string]bool), given: c.Given,
		},
		first: c, Granted: func() space.Amounts { return nil },
	}
	if c.Probe {
		r.adopt(probe.Detect(ctx, c.WorkDir))
		for _, warning := range r.host.Warnings {
			c.Log.Warn(warning)
		}
	}
	r.current.override(c.Given)
	if declared := r.current.whole.Capacity[space.GPU]; !r.nameDevices() {
		c.Log.Warn(fmt.Sprintf("offering gpu=%d, not %v: CUDA_VISIBLE_DEVICES leaves this peer no more devices", len(r.GPUs), declared))
	}
	if c.Federation != "" {
		r.current.override(space.Machine{Labels: space.Labels{federationLabel: c.Federation}})
	}
	if c.Relay {
		r.current.override(space.Machine{Labels: space.Labels{RelayLabel: RelayValue}})
	}
	r.current.markWhenIdle(c)
	r.current.override(space.Machine{Labels: c.Sandbox})
	return r, r.current.markConsumable(c.Consumable)
}

func (r *Resources) adopt(host *probe.Host) {
	hostname, _ := os.Hostname() // a peer can do without a name
	r.host, r.current.whole.Name = host, cmp.Or(r.current.whole.Name, hostname)
	maps.Copy(r.current.whole.Labels, host.Labels)
	for key, amount := range host.Capacity {
		r.current.whole.Capacity[key], r.current.probed[key] = amount, true
	}
}

func (d *Description) override(with space.Machine) {
	for key, amount := range with.Capacity {
		d.whole.Capacity[key] = amount
		delete(d.whole.Labels, key)
		delete(d.probed, key)
	}
	for key, value := range with.Labels {
		d.whole.Labels[key] = value
		delete(d.whole.Capacity, key)
	}
}

func (r *Resources) probedHost() *probe.Host { return cmp.Or(r.host, &probe.Host{}) }

// nameDevices finds a device for each GPU of the capacity. If there are too few, it lowers the capacity and reports false.
func (r *Resources) nameDevices() (enough bool) {
	count := int(math.Ceil(min(r.current.whole.Capacity[space.GPU], maxDevices)))
	if count <= 0 {
		return true
	}
	r.GPUs = r.probedHost().Devices(count)
	if len(r.GPUs) < count {
		r.current.whole.Capacity[space.GPU] = float64(len(r.GPUs))
	}
	return len(r.GPUs) == count
}

func (d *Description) markConsumable(extra []string) error {
	keys := make([]string, len(extra))
	for i, key := range extra {
		keys[i] = strings.ToLower(key)
		if _, has := d.whole.Capacity[keys[i]]; !has && !space.Consumable(keys[i]) {
			return rpc.Invalidf("consumable %q is not an attribute of this machine; give it an amount, like --set %s=4", key, space.Printable(keys[i]))
		}
	}
	for key, amount := range d.whole.Capacity {
		if space.Consumable(key) || slices.Contains(keys, key) {
			d.whole.Free[key] = amount
		}
	}
	if err := d.whole.Check(); err != nil {
		return rpc.Invalidf("this machine's description: %w", err)
	}
	return nil
}

// Live returns the live values. What is free is the capacity less what is
// granted and, for a probed attribute, no more than the host has idle.
func (r *Resources) Live() space.Machine {
	var idle space.Amounts
	if r.host != nil {
		idle = r.host.Idle()
	}
	granted, d := r.Granted(), r.described()
	live := d.whole
	live.Free = make(space.Amounts, len(d.whole.Free))
	for key, free := range d.whole.Free {
		free -= granted[key]
		if limit, measured := idle[key]; measured && d.probed[key] {
			free = min(free, limit)
		}
		live.Free[key] = max(free, 0)
	}
	return live
}

// Whole is the machine with nothing granted and the host idle. Its maps must not be changed.
func (r *Resources) Whole() space.Machine { return r.described().whole }

// Room is the memory and disk that the host has idle, where those were probed.
// A busy processor only slows a command, so it holds none back.
func (r *Resources) Room() space.Amounts {
	probed := r.described().probed
	if !probed[space.Mem] && !probed[space.Disk] {
		return nil
	}
	room := space.Amounts{}
	for key, idle := range r.host.Idle() {
		if key != space.CPU && probed[key] {
			room[key] = idle
		}
	}
	return room
}

// CardOf says which card a device of GPUs is.
func (r *Resources) CardOf(gpu string) (card sandbox.Card) {
	card.UUID, card.Index = r.probedHost().CardOf(gpu)
	return card
}
