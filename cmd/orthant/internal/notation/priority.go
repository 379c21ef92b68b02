package notation

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/orthant/orthant/node"
)

// Priority reads a job's place among those of its user.
func Priority(text string) (int, error) {
	priority, err := strconv.Atoi(strings.TrimSpace(text))
	if err != nil {
		return 0, fmt.Errorf("%q is no priority; use a whole number, like 10 or -1: the higher goes first", text)
	}
	return priority, node.CheckPriority(priority)
}
