package config

import (
	"reflect"
	"strings"
	"testing"

	"github.com/spf13/pflag"
)

func TestAVariableIsReadAsTheSameLineOfTheFile(t *testing.T) {
	t.Setenv("HOME", "/home/ada")
	for _, line := range []string{
		"relay: yes", "relay: ON", "relay: True", "relay: 1", "lan: No", "lan: off", "lan:  yes ", "lan: ", "name: ",
		"allow: a, b", "allow: [a, b]", "allow: []", `listen: ["/ip4/127.0.0.1/tcp/0"]`, "axes: [CPU, mem]", "axes: CPU,mem",
		`set: {cpu: 8, room: "B, upstairs"}`, "set: [cpu=8, site=lyon]", "label: cuda=12.10",
		"swarm_key: ~/swarm.key", "join: ~/token.txt", "log_level: DEBUG", "name: no", `name: a\b"c`,
	} {
		t.Run(line, func(t *testing.T) {
			want, _, err := load(t, line)
			if err != nil {
				t.Fatal(err)
			}
			key, value, _ := strings.Cut(line, ":")
			t.Setenv(envPrefix+strings.ToUpper(key), value)
			if got, _, err := load(t, ""); err != nil || !reflect.DeepEqual(got, want) {
				t.Errorf("got %+v, %v\nwant %+v", got, err, want)
			}
		})
	}
}

func TestAVariableIsNotTakenForYAML(t *testing.T) {
	t.Setenv("ORTHANT_RELAY", "T")
	t.Setenv("ORTHANT_VERSION", "1.4.0")
	for _, text := range []string{"[a] # b", "*a: !b", "caf\xe9", "'é'\u00a0\x1b!"} {
		t.Setenv("ORTHANT_NAME", text)
		if got, _, err := load(t, ""); err != nil || got.Name != text || !got.Relay {
			t.Errorf("%q gives %+v, %v", text, got, err)
		}
	}
}

func TestABadVariableIsNamedUnlessAFlagOverridesIt(t *testing.T) {
	for name, value := range map[string]string{"lan": "maybe", "set": "mem=32", "allow": "[a"} {
		t.Run(name, func(t *testing.T) {
			variable := envPrefix + strings.ToUpper(name)
			t.Setenv(variable, value)
			if _, _, err := load(t, ""); err == nil || !strings.HasPrefix(err.Error(), variable+": ") {
				t.Errorf("got %v", err)
			}
			if _, _, err := load(t, "", "--lan", "--set=cpu=1", "--allow=a"); err != nil {
				t.Error(err)
			}
		})
	}
}

func TestTheSocketVariableDoesNotOpenAPeerToLogins(t *testing.T) {
	values, err := readVariables([]string{"ORTHANT_SOCKET=/run/peer.sock"}, pflag.NewFlagSet("", pflag.ContinueOnError))
	if len(values) > 0 || err != nil {
		t.Errorf("got %v, %v", values, err)
	}
}
