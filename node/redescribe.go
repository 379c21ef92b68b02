package node

import (
	"cmp"
	"maps"
	"slices"

	"github.com/orthant/orthant/node/internal/jobs/base"
	"github.com/orthant/orthant/node/internal/probe"
	"github.com/orthant/orthant/space"
)

// described returns the description in force. Its maps are never changed once the peer has started.
func (r *resources) described() description {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.description
}

func (r *resources) replace(with description) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.description = with
}

// markWhenIdle lets those who pick a job's keepers, and requirements, tell a desktop.
func (d *description) markWhenIdle(config Config) {
	if config.WhenIdle > 0 {
		d.override(space.Machine{Labels: space.Labels{base.WhenIdleLabel: "yes"}})
	}
}

// redescribed takes back what the owner said of the machine before, and applies what a Config says.
// The services that began with the name, the devices and the federation keep them, so it lists those that differ.
func (n *Node) redescribed(config Config) (next description, fixed []string, err error) {
	now, host := n.resources.described(), cmp.Or(n.resources.host, &probe.Host{})
	next = description{
		whole:  space.Machine{Name: now.whole.Name, Capacity: maps.Clone(now.whole.Capacity), Labels: maps.Clone(now.whole.Labels), Free: space.Amounts{}},
		probed: maps.Clone(now.probed), given: config.Machine,
	}
	for _, key := range slices.Concat(slices.Collect(maps.Keys(now.given.Capacity)), slices.Collect(maps.Keys(now.given.Labels)), []string{base.WhenIdleLabel}) {
		copyKey(next.whole, space.Machine{Capacity: host.Capacity, Labels: host.Labels}, key)
		_, next.probed[key] = host.Capacity[key]
	}
	next.override(config.Machine)
	next.markWhenIdle(config)
	next.override(space.Machine{Labels: n.confinement.labels()})

	first := n.settings.Machine
	if config.Machine.Name != first.Name {
		fixed = append(fixed, "name")
	}
	for _, key := range []string{space.GPU, federationLabel, relayLabel} {
		if config.Machine.Capacity[key] != first.Capacity[key] || hasKey(config.Machine, key) != hasKey(first, key) || config.Machine.Labels[key] != first.Labels[key] {
			fixed = append(fixed, key)
		}
		copyKey(next.whole, now.whole, key)
		next.probed[key] = now.probed[key]
	}
	return next, fixed, next.markConsumable(config.Consumable)
}

func hasKey(m space.Machine, key string) bool {
	_, isAttribute := m.Capacity[key]
	return isAttribute || m.Labels[key] != ""
}

// copyKey makes a key in one machine what it is in another: an attribute, a label or absent.
func copyKey(to, from space.Machine, key string) {
	delete(to.Capacity, key)
	delete(to.Labels, key)
	if amount, has := from.Capacity[key]; has {
		to.Capacity[key] = amount
	}
	if value, has := from.Labels[key]; has {
		to.Labels[key] = value
	}
}
