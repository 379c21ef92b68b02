package notation

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/orthant/orthant/node"
	"github.com/orthant/orthant/space"
)

// Keepers reads how many machines are to hold a job's record.
func Keepers(text string) (int, error) {
	count, err := strconv.Atoi(strings.TrimSpace(text))
	if err != nil || count < 1 {
		return 0, fmt.Errorf("%q is no number of keepers; use 1, which keeps the job on the peer that took it, or 3, 5 or 7", text)
	}
	return count, node.CheckKeepers(count)
}

// KeepSize reads a size, or "none", as [node.Config] takes it.
func KeepSize(text string) (int64, error) {
	if strings.EqualFold(strings.TrimSpace(text), "none") {
		return node.KeepNone, nil
	}
	size, err := space.ParseQuantity(space.Disk, text)
	if err != nil {
		return 0, fmt.Errorf("%w, or none", err)
	}
	if size < 1 {
		return node.KeepNone, nil
	}
	return int64(size), nil
}
