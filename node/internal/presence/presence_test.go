package presence

import (
	"testing"
	"time"

	"pgregory.net/rapid"
)

// The owner types at any times, and the terminal shows only the first input in each of its periods.
func TestTheOwnerIsAwayOnlyAfterTheWholeTimeAndSoonAfterThat(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		whenIdle := time.Duration(rapid.IntRange(1, 60).Draw(t, "seconds")) * time.Second
		var now, typed time.Duration
		owner, shown := NewOwner(now), time.Duration(-1)
		for _, pause := range rapid.SliceOf(rapid.IntRange(1, 90)).Draw(t, "pauses") {
			for range pause {
				now += time.Second
				if idle, away := now-typed, owner.Away(now, whenIdle); away && idle < whenIdle || !away && idle >= whenIdle+terminalGrain {
					t.Fatalf("%v after the last input, away is %v", idle, away)
				}
			}
			if typed = now; now/terminalGrain != shown {
				shown = now / terminalGrain
				owner.Seen(now, Sign{What: "input", Blind: terminalGrain})
			}
		}
	})
}

func TestOnlyAGraphicalSessionInUseIsASign(t *testing.T) {
	const remote = "Id=7\nType=tty\nClass=user\nActive=yes\nIdleHint=no\nLockedHint=no\n\n"
	for session, want := range map[string]bool{
		"Type=wayland\nClass=user\nActive=yes\nIdleHint=no\nLockedHint=no": true,
		"Type=x11\nClass=user\nActive=yes\nIdleHint=no":                    true,
		"Type=x11\nClass=user\nActive=yes\nIdleHint=yes\nLockedHint=no":    false,
		"Type=x11\nClass=user\nActive=yes\nIdleHint=no\nLockedHint=yes":    false,
		"Type=x11\nClass=user\nActive=no\nIdleHint=no\nLockedHint=no":      false,
		"Type=x11\nClass=greeter\nActive=yes\nIdleHint=no\nLockedHint=no":  false,
	} {
		if id, got := sessionInUse(remote + "Id=c2\n" + session + "\n"); got != want || got && id != "c2" {
			t.Errorf("%q gives %q, %v", session, id, got)
		}
	}
}

const interruptTable = `           CPU0       CPU1
  1:          9         30   IO-APIC   1-edge      i8042
 12:        100          0   IO-APIC  12-edge      i8042
124:      88888          0   PCI-MSI 327680-edge      xhci_hcd
`

func TestOnlyTheKeyboardControllersInterruptsCount(t *testing.T) {
	if count, found := countKeyboardInterrupts(interruptTable); count != 139 || !found {
		t.Errorf("got %d, %v", count, found)
	}
}

func FuzzHostText(f *testing.F) {
	f.Add(interruptTable)
	f.Add("Id=1\nType=x11\nClass=user\n")
	f.Fuzz(func(t *testing.T, text string) {
		if count, found := countKeyboardInterrupts(text); count > 0 && !found {
			t.Errorf("it counts %d interrupts of no controller", count)
		}
		if id, inUse := sessionInUse(text); id != "" && !inUse {
			t.Errorf("it names the idle session %q", id)
		}
	})
}
