package presence

import (
	"context"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// interrupts counts those of the controller of a laptop's or a PS/2 keyboard and pointer.
// USB devices are left out: they share their interrupts with disks and network cards.
type interrupts struct {
	path  string
	count uint64
}

func findInterrupts(root string) (i *interrupts, found bool) {
	i = &interrupts{path: filepath.Join(root, "proc/interrupts")}
	i.count, found = i.read()
	return i, found
}

func (i *interrupts) read() (count uint64, found bool) {
	text, _ := os.ReadFile(i.path) // Without the file there is no such controller.
	return countKeyboardInterrupts(string(text))
}

// countKeyboardInterrupts reads lines like "  1:   9   0   IO-APIC   1-edge   i8042", which have a count for each processor.
func countKeyboardInterrupts(table string) (count uint64, found bool) {
	for line := range strings.Lines(table) {
		fields := strings.Fields(line)
		if len(fields) < 2 || fields[len(fields)-1] != "i8042" {
			continue
		}
		found = true
		for _, field := range fields[1:] {
			n, err := strconv.ParseUint(field, 10, 64)
			if err != nil {
				break
			}
			count += n
		}
	}
	return count, found
}

func (i *interrupts) look(context.Context) (Sign, bool) {
	before := i.count
	i.count, _ = i.read()
	return Sign{What: "the built-in keyboard or pointer"}, i.count != before
}
