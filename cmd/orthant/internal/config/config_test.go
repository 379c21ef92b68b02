package config

import (
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/pflag"
)

const sample = `# The lab's GPU box.
name: tesla
Swarm-Key: swarm.key
bootstrap:
  - /ip4/192.0.2.1/tcp/4001
  - /ip4/192.0.2.2/tcp/4001
allow: members
set: {cpu: 8, room: "B, upstairs"}
label: cuda=12.10
axes: [CPU, mem]
lan: yes
http: 127.0.0.1:8080
federation:
`

func load(t *testing.T, text string, args ...string) (Settings, string, error) {
	t.Helper()
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, FileName), []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.String("name", "", "")
	flags.String("http", "", "")
	flags.String("swarm-key", "", "")
	flags.Bool("lan", false, "")
	flags.StringArray("allow", nil, "")
	flags.StringArray("set", nil, "")
	if err := flags.Parse(args); err != nil {
		t.Fatal(err)
	}
	settings, err := Load("", dir, flags)
	return settings, dir, err
}

func TestFile(t *testing.T) {
	for _, text := range []string{sample, "\ufeff" + strings.ReplaceAll(sample, "\n", "\r\n\r\n")} {
		got, dir, err := load(t, text)
		want := Settings{
			Name: "tesla", SwarmKey: filepath.Join(dir, "swarm.key"), Axes: "cpu,mem", LAN: true, HTTP: "127.0.0.1:8080",
			Bootstrap: []string{"/ip4/192.0.2.1/tcp/4001", "/ip4/192.0.2.2/tcp/4001"}, Allow: []string{"members"},
			Set: []string{`cpu="8"`, `room="B, upstairs"`}, Label: []string{"cuda=12.10"},
			Trust: []string{}, Consumable: []string{}, Listen: []string{}, Announce: []string{},
		}
		if err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v, %v\nwant %+v", got, err, want)
		}
	}
}

func TestFlagsOverVariablesOverFile(t *testing.T) {
	t.Setenv("ORTHANT_NAME", "variable")
	t.Setenv("ORTHANT_HTTP", "variable")
	t.Setenv("ORTHANT_BOOTSTRAP", "a, b")
	t.Setenv("ORTHANT_SET", "cpu=2,site=lyon")
	t.Setenv("ORTHANT_AXES", "")
	got, _, err := load(t, sample, "--name=flag", "--lan=false", "--allow=x,y", "--allow=z")
	if err != nil || got.Name != "flag" || got.HTTP != "variable" || got.Axes != "cpu,mem" || got.LAN ||
		!slices.Equal(got.Bootstrap, []string{"a", "b"}) || !slices.Equal(got.Allow, []string{"x", "y", "z"}) ||
		!slices.Equal(got.Set, []string{"cpu=2,site=lyon"}) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestFaultsGiveTheLine(t *testing.T) {
	for text, want := range map[string]string{
		"name: a\nbootsrap: x":   `line 2: unknown key "bootsrap"; did you mean bootstrap?`,
		"colour: red":            "the keys here are allow, announce",
		"name: a\n\nNAME: b":     "line 3: name is already set on line 1",
		"lan: maybe":             `line 1: "maybe" is neither`,
		"\nset: mem=32":          "line 2: set:",
		"log_level: loud":        "line 1: log_level:",
		"name: [a, b]":           "line 1: one value",
		"name=tesla":             `line 1: lines like "key: value"`,
		"version: 2":             "version 1 only",
		"name: a\n---\nname: b":  "line 3: a second document",
		"allow:\n\t- members":    "not tabs",
		"name: a\nhttp: caf\xe9": "line 2 is not UTF-8",
	} {
		if _, _, err := load(t, text); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), FileName) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func TestOnlyANamedFileMustExist(t *testing.T) {
	dir, flags := t.TempDir(), pflag.NewFlagSet("", pflag.ContinueOnError)
	if _, err := Load("", dir, flags); err != nil {
		t.Error(err)
	}
	if _, err := Load(filepath.Join(dir, "absent.yaml"), dir, flags); err == nil {
		t.Error("a missing file was ignored")
	}
}

func FuzzRead(f *testing.F) {
	f.Add(sample)
	f.Add("set: &a [*a]")
	f.Fuzz(func(t *testing.T, text string) {
		if _, err := read(strings.NewReader(text), "absent"); err != nil && err.Error() == "" {
			t.Error("the error says nothing")
		}
	})
}

func FuzzLastStart(f *testing.F) {
	f.Add([]byte(`{"version":1,"settings":{"allow":["members"],"set":["cpu=4"],"name":["a b"],"sandbox":["false"],"":[]}}`))
	dir, settings := f.TempDir(), Settings{Name: "now", Allow: []string{"ada"}}
	f.Fuzz(func(t *testing.T, content []byte) {
		if err := os.WriteFile(filepath.Join(dir, lastStartFile), content, 0o600); err != nil {
			t.Fatal(err)
		}
		lost, err := NoteStart(dir, settings)
		if len(lost.Lines()) != len(lost) || len(lost) > 0 && lost.Flags() == "" {
			t.Errorf("%q cannot be shown", lost)
		}
		if again, _ := NoteStart(dir, settings); err == nil && len(again) > 0 {
			t.Errorf("the same settings lose %q", again)
		}
	})
}
