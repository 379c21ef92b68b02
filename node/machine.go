package node

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/orthant/orthant/node/internal/probe"
	"github.com/orthant/orthant/space"
)

const (
	federationLabel = "federation"
	// relayLabel is how hidden peers look up a relay.
	relayLabel, relayValue = "relay", "yes"
	// workFolder is where commands run, below the state folder.
	workFolder = "work"
	// homeFolder, below the state folder, is the commands' HOME where the peer's own would show them its keys.
	homeFolder = "home"
	// maxDevices bounds the GPUs that are handed out, whatever count the owner gives.
	maxDevices = 4096
)

// A description is the part of a machine that a reload can change.
type description struct {
	// whole has nothing granted and the host idle: its Free names the consumable attributes.
	whole space.Machine
	// probed holds the attributes that have the host's figures, and given what the owner said in their place.
	probed map[string]bool
	given  space.Machine
}

// resources describes the machine that a peer offers.
type resources struct {
	// Once the peer has started, the description is read only through described.
	mu sync.Mutex
	description
	// host is nil if it was not probed.
	host *probe.Host
	// gpus names the devices that commands get.
	gpus []string
	// granted returns what running commands hold. It is called on the overlay's
	// loop, so it must be quick, and is set before the peer joins.
	granted func() space.Amounts
}

func (n *Node) describeMachine(ctx context.Context) error {
	s := n.settings
	r := &resources{
		description: description{
			whole:  space.Machine{Name: s.Machine.Name, Capacity: space.Amounts{}, Free: space.Amounts{}, Labels: space.Labels{}},
			probed: make(map[string]bool), given: s.Machine,
		},
		granted: func() space.Amounts { return nil },
	}
	n.resources = r
	if !s.SkipProbe && n.role != roleVisitor {
		r.adopt(probe.Detect(ctx, s.folder.Path(workFolder)))
		for _, warning := range r.host.Warnings {
			n.log.Warn(warning)
		}
	}
	r.override(s.Machine)
	if declared := r.whole.Capacity[space.GPU]; !r.nameDevices() {
		n.log.Warn(fmt.Sprintf("offering gpu=%d, not %v: CUDA_VISIBLE_DEVICES leaves this peer no more devices", len(r.gpus), declared))
	}
	if s.Federation != "" {
		r.override(space.Machine{Labels: space.Labels{federationLabel: s.Federation}})
	}
	if s.Relay {
		r.override(space.Machine{Labels: space.Labels{relayLabel: relayValue}})
	}
	if n.role == rolePeer {
		r.markWhenIdle(s.Config)
	}
	r.override(space.Machine{Labels: n.confinement.labels()})
	return r.markConsumable(s.Consumable)
}

func (r *resources) adopt(host *probe.Host) {
	hostname, _ := os.Hostname() // a peer can do without a name
	r.host, r.whole.Name = host, cmp.Or(r.whole.Name, hostname)
	maps.Copy(r.whole.Labels, host.Labels)
	for key, amount := range host.Capacity {
		r.whole.Capacity[key], r.probed[key] = amount, true
	}
}

func (d *description) override(with space.Machine) {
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

func (r *resources) probedHost() *probe.Host { return cmp.Or(r.host, &probe.Host{}) }

// nameDevices finds a device for each GPU of the capacity. If there are too few, it lowers the capacity and reports false.
func (r *resources) nameDevices() (enough bool) {
	count := int(math.Ceil(min(r.whole.Capacity[space.GPU], maxDevices)))
	if count <= 0 {
		return true
	}
	r.gpus = r.probedHost().Devices(count)
	if len(r.gpus) < count {
		r.whole.Capacity[space.GPU] = float64(len(r.gpus))
	}
	return len(r.gpus) == count
}

func (d *description) markConsumable(extra []string) error {
	keys := make([]string, len(extra))
	for i, key := range extra {
		keys[i] = strings.ToLower(key)
		if _, has := d.whole.Capacity[keys[i]]; !has && !space.Consumable(keys[i]) {
			return invalidf("consumable %q is not an attribute of this machine; give it an amount, like --set %s=4", key, space.Printable(keys[i]))
		}
	}
	for key, amount := range d.whole.Capacity {
		if space.Consumable(key) || slices.Contains(keys, key) {
			d.whole.Free[key] = amount
		}
	}
	if err := d.whole.Check(); err != nil {
		return invalidf("this machine's description: %w", err)
	}
	return nil
}

// machine returns the live values. What is free is the capacity less what is
// granted and, for a probed attribute, no more than the host has idle.
func (r *resources) machine() space.Machine {
	var idle space.Amounts
	if r.host != nil {
		idle = r.host.Idle()
	}
	granted, d := r.granted(), r.described()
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
