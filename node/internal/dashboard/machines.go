package dashboard

import (
	"context"
	"net/url"
	"sync"
	"time"

	"github.com/orthant/orthant/overlay"
)

const (
	// checkEvery is how often the peer's own table is read for a change in the size of the fleet.
	checkEvery = time.Second
	// A lookup for every machine asks each, so the next waits this long for each.
	waitPerMachine = 100 * time.Millisecond
	// smallFleet is the largest fleet that is followed before anyone has opened the page.
	smallFleet = 100
)

// Machines serves the views of who is in the fleet, and who has left it.
type Machines struct {
	// Table is the peer's own, which costs no traffic.
	Table  func(context.Context) (overlay.Table, error)
	Lookup func(context.Context, overlay.Query) (overlay.Result, error)

	mu     sync.Mutex
	roster roster
	// The lookup behind the roster began at lookedAt, when the table counted fleet peers.
	lookedAt time.Time
	fleet    int
	opened   bool
}

// Views returns the views by name.
func (m *Machines) Views() map[string]View {
	return map[string]View{
		"fleet": JSON(func(ctx context.Context, _ url.Values) ([]Point, error) {
			err := m.look(ctx, MaxPoints)
			m.mu.Lock()
			defer m.mu.Unlock()
			m.opened = true
			return append([]Point{}, m.roster.present...), err
		}),
		"departed": JSON(func(context.Context, url.Values) ([]Departed, error) {
			m.mu.Lock()
			defer m.mu.Unlock()
			return append([]Departed{}, m.roster.departed...), nil
		}),
	}
}

// Follow notes who comes and goes while no page is open, until ctx ends.
func (m *Machines) Follow(ctx context.Context) {
	ticker := time.NewTicker(checkEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		if table, err := m.Table(ctx); err == nil && m.due(table.Fleet) {
			_ = m.look(ctx, MaxPoints) // it is still due at the next tick
		}
	}
}

func (m *Machines) due(fleet int) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return fleet != m.fleet && (m.opened || fleet <= smallFleet) && time.Since(m.lookedAt) >= waitPerMachine*time.Duration(min(fleet, MaxPoints))
}

// look finds the smallest machines, up to a limit.
func (m *Machines) look(ctx context.Context, most int) error {
	began := time.Now()
	table, err := m.Table(ctx)
	if err != nil {
		return err
	}
	result, err := m.Lookup(ctx, overlay.Query{Count: most, ByCapacity: true})
	if err != nil {
		return err
	}
	seen := sighting{complete: result.Complete, cut: len(result.Matches) == most}
	for _, match := range result.Matches {
		seen.points = append(seen.points, newPoint(match, table.Axes))
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	// A lookup that waited for a silent peer must not undo a later one.
	if !began.Before(m.lookedAt) {
		m.roster, m.lookedAt, m.fleet = m.roster.after(seen, began), began, table.Fleet
	}
	return nil
}
