//go:build linux

package e2e

import (
	"fmt"
	"strings"
	"testing"
)

func TestAPeerKeepsItsTimerSlackFromItsCommands(t *testing.T) {
	t.Parallel()
	m := newMachine(t).serve()
	usual := launch(t, m.command("cat", "/proc/self/timerslack_ns")).exits(0).output()
	// Only a privileged process may read another's slack.
	if environment := read(fmt.Sprintf("/proc/%d/environ", m.peer.cmd.Process.Pid)); !strings.Contains(environment, "ORTHANT_TIMER_SLACK="+usual+"\x00") {
		t.Errorf("the peer did not start over: %q", environment)
	}
	if got := m.orthant("run", "--", "cat", "/proc/self/timerslack_ns").exits(0).output(); got != usual {
		t.Errorf("a command has a slack of %s ns, and other programs %s", got, usual)
	}
}
