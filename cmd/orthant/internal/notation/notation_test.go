package notation

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/orthant/orthant/node"
)

func TestDuration(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"90": 90 * time.Second, "0": 0, ".25": 250 * time.Millisecond, "250ms": 250 * time.Millisecond,
		"1.5H": 90 * time.Minute, "1h 30 min": 90 * time.Minute, " 01:30:00 ": 90 * time.Minute,
		"2 days": 2 * day, "3650d": maxDuration,
	} {
		if got, err := Duration(text); got != want || err != nil {
			t.Errorf("Duration(%q) = %v, %v; want %v", text, got, err, want)
		}
	}
	for _, text := range []string{"", "-1", "1h30", "1:30", "1,5h", "1 000", "NaN", "1e3", "soon", "3651d", "5 months"} {
		if got, err := Duration(text); err == nil {
			t.Errorf("Duration(%q) = %v; want an error", text, got)
		}
	}
	if _, err := Duration("3650d 1ms"); err == nil || !strings.Contains(err.Error(), "limit of 3650 days") {
		t.Errorf("just past the limit: %v", err)
	}
}

func TestArray(t *testing.T) {
	for text, want := range map[string][]node.Range{
		"1-1000":     {{First: 1, Last: 1000, Step: 1}},
		"0 - 100:5":  {{First: 0, Last: 100, Step: 5}},
		"1..3":       {{First: 1, Last: 3, Step: 1}},
		"0":          {{Step: 1}},
		"008-010":    {{First: 8, Last: 10, Step: 1, Width: 3}},
		"00-100:05":  {{First: 0, Last: 100, Step: 5, Width: 2}},
		"1-010":      {{First: 1, Last: 10, Step: 1, Width: 3}},
		"9, 007,1-3": {{First: 9, Last: 9, Step: 1}, {First: 7, Last: 7, Step: 1, Width: 3}, {First: 1, Last: 3, Step: 1}},
		"005,000":    {{First: 5, Last: 5, Step: 1, Width: 3}, {Step: 1, Width: 3}},
	} {
		if got, err := Array(text); err != nil || !slices.Equal(got, want) {
			t.Errorf("Array(%q) = %v, %v; want %v", text, got, err, want)
		}
	}
	for text, want := range map[string]string{
		"9-1": "write 1-9", "010-008": "write 008-010", "1-9:0": "step of 0", "1,": "like 1-1000", "": "like 1-1000", "1 2": "like 1-1000",
		"-3": "like 1-1000", "1-99999999999999999999": "too large", "1-10,000": "a thousand as 1000",
	} {
		if _, err := Array(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Array(%q): got %v, want %q", text, err, want)
		}
	}
}

func TestEnvironment(t *testing.T) {
	t.Setenv("SEED", "7")
	if got, err := Environment([]string{"A=b=c", "EMPTY=", "SEED"}); err != nil || !slices.Equal(got, []string{"A=b=c", "EMPTY=", "SEED=7"}) {
		t.Errorf("got %q, %v", got, err)
	}
	for _, entry := range []string{"=x", "A = b", "NEVER_SET_ANYWHERE"} {
		if _, err := Environment([]string{entry}); err == nil {
			t.Errorf("%q was taken", entry)
		}
	}
}

func FuzzNotation(f *testing.F) {
	for _, seed := range []string{"1h30m", "01:30:00", "0-100:5", "1,003-7", `n=1,"2,3"`, "3", "2GiB"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if d, err := Duration(text); err == nil && (d < 0 || d > maxDuration) {
			t.Errorf("duration %v is out of range", d)
		}
		ranges, _ := Array(text)
		for _, r := range ranges {
			if r.First < 0 || r.First > r.Last || r.Step < 1 {
				t.Errorf("range %v is empty or endless", r)
			}
		}
		if p, err := Parameter(text); err == nil && (p.Name == "" || len(p.Values) == 0) {
			t.Errorf("parameter %v lacks a name or values", p)
		}
		if count, err := Keepers(text); err == nil && count%2 != 1 {
			t.Errorf("%d keepers were taken", count)
		}
		if priority, err := Priority(text); err == nil && int(int32(priority)) != priority {
			t.Errorf("priority %d does not fit a job", priority)
		}
		if pairs, _ := Environment([]string{text}); slices.ContainsFunc(pairs, func(pair string) bool { return !strings.Contains(pair, "=") }) {
			t.Errorf("%q are not all KEY=VALUE", pairs)
		}
		if size, err := KeepSize(text); err == nil && size < 1 && size != node.KeepNone {
			t.Errorf("size %d has wrapped round", size)
		}
	})
}

func TestAPatternPassesOnAllButWhatIsLocal(t *testing.T) {
	for _, key := range []string{"LAB_A", "LAB_B", "HOMEWORK", "HOME", "ORTHANT_JOIN"} {
		t.Setenv(key, "x")
	}
	if got, err := Environment([]string{"LAB_*", "ABSENT_*", "LAB_C*=y"}); err != nil || !slices.Equal(got, []string{"LAB_A=x", "LAB_B=x", "LAB_C*=y"}) {
		t.Errorf("got %q, %v", got, err)
	}
	all, _ := Environment([]string{"*"})
	for pair, want := range map[string]bool{"LAB_A=x": true, "HOMEWORK=x": true, "HOME=x": false, "ORTHANT_JOIN=x": false} {
		if slices.Contains(all, pair) != want {
			t.Errorf("%s is passed on: %v", pair, !want)
		}
	}
}
