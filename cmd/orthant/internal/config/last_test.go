package config

import (
	"reflect"
	"slices"
	"strings"
	"testing"
)

func lostBetween(t *testing.T, last, now Settings) Entries {
	t.Helper()
	dir := t.TempDir()
	if lost, err := NoteStart(dir, last); err != nil || len(lost) > 0 {
		t.Fatalf("the first start lacks %v, %v", lost, err)
	}
	lost, err := NoteStart(dir, now)
	if err != nil {
		t.Fatal(err)
	}
	return lost
}

func TestOnlyWhatIsGoneCountsAsLost(t *testing.T) {
	for _, c := range []struct {
		last, now Settings
		want      string
	}{
		{Settings{Set: []string{`cpu=8, room="B, upstairs"`, "site=lyon"}}, Settings{Set: []string{"CPU=4"}, Label: []string{"site=oslo"}}, `--set 'room="B, upstairs"'`},
		{Settings{Allow: []string{"a", "b"}, LAN: true}, Settings{Allow: []string{"b"}}, "--allow a --lan"},
		{Settings{Allow: []string{"a"}}, Settings{Allow: []string{"members"}}, ""},
		{Settings{Name: "a", Listen: []string{"x"}}, Settings{Set: []string{"name=b"}, Listen: []string{"y"}}, ""},
		{Settings{Join: "secret", SwarmKey: "file", Bootstrap: []string{"x"}, Axes: "cpu"}, Settings{}, ""},
	} {
		if got := lostBetween(t, c.last, c.now).Flags(); got != c.want {
			t.Errorf("from %+v to %+v: got %q, want %q", c.last, c.now, got, c.want)
		}
	}
}

func TestThePrintedLinesRestoreEverySetting(t *testing.T) {
	all := Settings{
		Trust: []string{"a", "b"}, LogLevel: "debug", LogFormat: "json", Name: "no: #1", Set: []string{"cpu=8", `room="B, upstairs"`}, Label: []string{"cuda=12.10"},
		Consumable: []string{"seats"}, Federation: "007", Allow: []string{"members"}, Listen: []string{"/ip6/::/tcp/1"}, Announce: []string{"/dns/a/tcp/1"},
		LAN: true, Relay: true, HTTP: ":8080", Socket: "/run/peer.sock", CacheSize: "1GiB", KeepSize: "none", Bootstrap: []string{},
		WhenIdle: "15m", Sandbox: new(false), Share: []string{"/scratch", "/data/a b"}, Hide: []string{"/srv/keys"},
	}
	for field, value := range reflect.ValueOf(all).Fields() {
		if remembered := []string{"SwarmKey", "Join", "Axes"}; value.IsZero() && !slices.Contains(remembered, field.Name) {
			t.Errorf("%s is neither remembered nor tested", field.Name)
		}
	}
	lines := strings.Join(lostBetween(t, all, Settings{}).Lines(), "\n")
	if got, _, err := load(t, lines); err != nil || !reflect.DeepEqual(got, all) {
		t.Errorf("%s\ngives %+v, %v", lines, got, err)
	}
}
