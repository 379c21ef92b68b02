package resources

import (
	"maps"
	"slices"

	"github.com/orthant/orthant/node/internal/jobs/tier"
	"github.com/orthant/orthant/space"
)

// described returns the description in force. Its maps are never changed once the peer has started.
func (r *Resources) described() Description {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.current
}

// Whole is as for Resources.
func (d *Description) Whole() space.Machine { return d.whole }

// Replace puts a description in force.
func (r *Resources) Replace(with Description) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.current = with
}

// markWhenIdle lets those who pick a job's keepers, and requirements, tell a desktop.
func (d *Description) markWhenIdle(config Config) {
	if config.WhenIdle {
		d.override(space.Machine{Labels: space.Labels{tier.WhenIdleLabel: "yes"}})
	}
}

// Redescribed takes back what the owner said of the machine before, and applies what a Config says.
// The services that began with the name, the devices and the federation keep them, so it lists those that differ.
func (r *Resources) Redescribed(config Config) (next Description, fixed []string, err error) {
	now, host := r.described(), r.probedHost()
	next = Description{
		whole:  space.Machine{Name: now.whole.Name, Capacity: maps.Clone(now.whole.Capacity), Labels: maps.Clone(now.whole.Labels), Free: space.Amounts{}},
		probed: maps.Clone(now.probed), given: config.Given,
	}
	for _, key := range slices.Concat(slices.Collect(maps.Keys(now.given.Capacity)), slices.Collect(maps.Keys(now.given.Labels)), []string{tier.WhenIdleLabel}) {
		copyKey(next.whole, space.Machine{Capacity: host.Capacity, Labels: host.Labels}, key)
		_, next.probed[key] = host.Capacity[key]
	}
	next.override(config.Given)
	next.markWhenIdle(config)
	next.override(space.Machine{Labels: r.first.Sandbox})

	first := r.first.Given
	if config.Given.Name != first.Name {
		fixed = append(fixed, "name")
	}
	for _, key := range []string{space.GPU, federationLabel, RelayLabel} {
		if config.Given.Capacity[key] != first.Capacity[key] || hasKey(config.Given, key) != hasKey(first, key) || config.Given.Labels[key] != first.Labels[key] {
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
