package dashboard

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/orthant/orthant/overlay"
	"github.com/orthant/orthant/space"
)

// fakeFleet has the machines numbered below size, the smallest first.
type fakeFleet struct {
	sync.Mutex
	size, lookups int
	silent        bool
}

func (f *fakeFleet) set(size int, silent bool) {
	f.Lock()
	defer f.Unlock()
	f.size, f.silent = size, silent
}

func (f *fakeFleet) machines() *Machines {
	return &Machines{
		Table: func(context.Context) (overlay.Table, error) {
			f.Lock()
			defer f.Unlock()
			return overlay.Table{Axes: space.DefaultAxes(), Fleet: f.size}, nil
		},
		Lookup: func(_ context.Context, query overlay.Query) (overlay.Result, error) {
			f.Lock()
			defer f.Unlock()
			f.lookups++
			result := overlay.Result{Complete: !f.silent}
			for i := range min(f.size, query.Count) {
				name := fmt.Sprint("m", i)
				result.Matches = append(result.Matches, overlay.Match{Contact: overlay.Contact{ID: overlay.ID(name)}, Machine: space.Machine{Name: name}})
			}
			return result, nil
		},
	}
}

func (m *Machines) gone() (text string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, d := range m.roster.departed {
		text += fmt.Sprintf("%s %s silent=%v;", d.Name, d.Missed.UTC().Format("15:04"), d.Silent)
	}
	return text
}

func TestMachinesThatLeaveAreNotedWithNoPageOpen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fleet := &fakeFleet{size: 4}
		m := fleet.machines()
		go m.Follow(t.Context())
		for _, step := range []struct {
			size   int
			silent bool
			want   string
		}{
			{4, false, ""},
			{3, true, "m3 01:00 silent=true;"},
			{2, false, "m2 02:00 silent=false;m3 01:00 silent=false;"},
			{3, false, "m3 01:00 silent=false;"},
		} {
			fleet.set(step.size, step.silent)
			if time.Sleep(time.Hour); m.gone() != step.want {
				t.Errorf("with %d machines: %q, want %q", step.size, m.gone(), step.want)
			}
		}
		if synctest.Wait(); fleet.lookups != 4 {
			t.Errorf("four sizes took %d lookups", fleet.lookups)
		}
	})
}

func TestALargeFleetIsLeftAloneUntilThePageIsOpenedAndTheMapHasALimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fleet := &fakeFleet{size: MaxPoints + 1}
		m := fleet.machines()
		go m.Follow(t.Context())
		time.Sleep(time.Hour)
		if synctest.Wait(); fleet.lookups != 0 {
			t.Errorf("%d lookups for nobody", fleet.lookups)
		}
		if _, err := m.Views()["fleet"](t.Context(), nil); err != nil || len(m.roster.present) != 2000 {
			t.Errorf("%d points, %v", len(m.roster.present), err)
		}
		if err := m.look(t.Context(), 10); err != nil || m.gone() != "" {
			t.Errorf("those past the limit are taken to have left: %.100s, %v", m.gone(), err)
		}
		fleet.set(500, false)
		time.Sleep(time.Hour)
		if synctest.Wait(); len(m.roster.present) != 500 {
			t.Errorf("it follows %d machines", len(m.roster.present))
		}
	})
}
