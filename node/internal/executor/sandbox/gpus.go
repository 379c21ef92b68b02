package sandbox

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// A Card is what nvidia-smi says of the card that a granted GPU is, or is a slice of. Either field may be empty.
type Card struct{ UUID, Index string }

// driverCards has a folder for each card, named by its place on the bus. That is the order of nvidia-smi's numbers.
const driverCards = "/proc/driver/nvidia/gpus"

// controlFiles are the driver's own, which every user of a card needs.
var controlFiles = []string{"/dev/nvidiactl", "/dev/nvidia-uvm", "/dev/nvidia-uvm-tools", "/dev/nvidia-modeset"}

// sliceFiles holds the files through which MIG slices are used.
const sliceFiles = "/dev/nvidia-caps"

type driverCard struct{ uuid, minor string }

func readCards(folder string) (cards []driverCard) {
	files, _ := filepath.Glob(filepath.Join(folder, "*", "information")) // the pattern is valid
	for _, file := range files {
		text, _ := os.ReadFile(file) // a card that says nothing matches nothing
		field := func(name string) string {
			_, rest, _ := strings.Cut(string(text), "\n"+name+":")
			value, _, _ := strings.Cut(rest, "\n")
			return strings.TrimSpace(value)
		}
		cards = append(cards, driverCard{uuid: field("GPU UUID"), minor: field("Device Minor")})
	}
	return cards
}

// GPUFiles is gpuFiles for this machine's cards.
func GPUFiles(gpus []string, cardOf func(gpu string) Card) (files, names []string, err error) {
	return gpuFiles(gpus, cardOf, readCards(driverCards))
}

// gpuFiles returns the files in /dev of some GPUs, and the GPUs' names in a sandbox. There a number
// would mean another card, since CUDA counts only those that it can open.
func gpuFiles(gpus []string, cardOf func(gpu string) Card, cards []driverCard) (files, names []string, err error) {
	if len(cards) == 0 {
		return nil, gpus, nil
	}
	files = slices.Clone(controlFiles)
	for _, name := range gpus {
		card := cardOf(name)
		i := slices.IndexFunc(cards, func(c driverCard) bool { return card.UUID != "" && strings.HasPrefix(c.uuid, card.UUID) })
		if number, err := strconv.Atoi(card.Index); i < 0 && err == nil {
			i = number
		}
		if i < 0 || i >= len(cards) || cards[i].minor == "" {
			return nil, nil, fmt.Errorf("the driver lists no card for the GPU %s in %s", name, driverCards)
		}
		files = append(files, "/dev/nvidia"+cards[i].minor)
		if strings.HasPrefix(name, "MIG-") {
			files = append(files, sliceFiles)
		} else if name == card.Index {
			name = cards[i].uuid
		}
		names = append(names, name)
	}
	slices.Sort(files)
	return slices.Compact(files), names, nil
}
