package probe

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/orthant/orthant/space"
)

const (
	gpuModel  = "gpu_model"
	gpuMemory = "gpu_mem"
)

// visibleItems reads CUDA_VISIBLE_DEVICES as CUDA does: each item is an index or
// the start of a UUID, and the list ends at the first that is neither.
func visibleItems(text string) (items []string) {
	for item := range strings.SplitSeq(text, ",") {
		item = strings.TrimSpace(item)
		if !isIndex(item) && !isUUID(item) || slices.Contains(items, item) {
			break
		}
		items = append(items, item)
	}
	return items
}

func isUUID(text string) bool {
	return strings.HasPrefix(text, "GPU-") || strings.HasPrefix(text, "MIG-")
}

func (h *Host) findGPUs(ctx context.Context, timeouts []time.Duration) {
	visible, restricted := os.LookupEnv("CUDA_VISIBLE_DEVICES")
	h.visible = visibleItems(visible)
	if restricted && strings.TrimSpace(visible) == "" {
		h.set(space.GPU, 0, "CUDA_VISIBLE_DEVICES is empty")
		return
	}
	var err error
	switch h.cards, err = listCards(ctx, timeouts); {
	case errors.Is(err, exec.ErrNotFound):
		h.set(space.GPU, 0, "no nvidia-smi on PATH")
		return
	case err != nil:
		h.set(space.GPU, 0, "nvidia-smi failed")
		h.warn("found no GPU, because nvidia-smi %v; mend the driver, or give the count with --set gpu=N", err)
		return
	}
	source, chosen := "nvidia-smi", h.cards
	if restricted {
		source, chosen = source+", narrowed by CUDA_VISIBLE_DEVICES="+visible, selectGPUs(h.cards, h.visible)
		h.warnOfDeviceOrder()
	}
	gpus := h.usable(chosen)
	h.set(space.GPU, float64(len(gpus)), source)
	if len(gpus) > 0 {
		h.describeGPUs(gpus)
	}
}

// warnOfDeviceOrder is for unlike cards, which CUDA numbers fastest first, by a guess of its own.
func (h *Host) warnOfDeviceOrder() {
	unlike := slices.ContainsFunc(h.cards, func(card gpu) bool { return card.model != h.cards[0].model })
	if unlike && slices.ContainsFunc(h.visible, isIndex) && os.Getenv("CUDA_DEVICE_ORDER") != "PCI_BUS_ID" {
		h.warn("the numbers in CUDA_VISIBLE_DEVICES are read as nvidia-smi's, and CUDA may number these unlike cards otherwise; " +
			"to be sure, give the UUIDs that `nvidia-smi -L` prints")
	}
}

// usable replaces each card that is in MIG mode with its slices.
func (h *Host) usable(chosen []gpu) (gpus []gpu) {
	for _, g := range chosen {
		devices := []gpu{g}
		if g.divided {
			devices = g.slices
		}
		if len(devices) == 0 {
			h.warn("GPU %s is not offered: it is in MIG mode and has no slices; make some with `nvidia-smi mig`", g.index)
		}
		for _, device := range devices {
			if !slices.ContainsFunc(gpus, func(other gpu) bool { return other.name() == device.name() }) {
				gpus = append(gpus, device)
			}
		}
	}
	return gpus
}

// name is the device in a command's CUDA_VISIBLE_DEVICES. Only a UUID means the same card to CUDA and to nvidia-smi.
func (g gpu) name() string {
	if isUUID(g.uuid) {
		return g.uuid
	}
	return g.index
}

// describeGPUs advertises the smallest device, since a command may get any.
func (h *Host) describeGPUs(gpus []gpu) {
	least, mixed := gpus[0], false
	for _, g := range gpus {
		h.GPUs = append(h.GPUs, g.name())
		isSlice := g.index == ""
		mixed = mixed || g.model != least.model || isSlice && g.memory != least.memory
		if g.memory < least.memory {
			least = g
		}
	}
	// Requirements are split at spaces, so a model is easier to ask for without.
	model := strings.Join(strings.Fields(strings.TrimPrefix(least.model, "NVIDIA ")), "-")
	h.label(gpuModel, model, "nvidia-smi")
	if least.memory > 0 {
		h.set(gpuMemory, least.memory, "nvidia-smi, for each device")
	}
	if mixed {
		h.warn("the GPUs differ, and %s describes the smallest; to offer each kind, run a peer for each with CUDA_VISIBLE_DEVICES set", gpuModel)
	}
}

// selectGPUs ends, as CUDA does, at the first item that names no device.
func selectGPUs(cards []gpu, items []string) (chosen []gpu) {
	for _, item := range items {
		found := matchingGPUs(cards, item)
		if len(found) == 0 && len(cards) > 0 && strings.HasPrefix(item, "MIG-") {
			// A slice has an older name too, MIG-GPU-…/1/0, which is not listed.
			found = []gpu{{uuid: item, model: cards[0].model + " MIG"}}
		}
		if len(found) != 1 {
			break
		}
		chosen = append(chosen, found[0])
	}
	return chosen
}

func matchingGPUs(gpus []gpu, item string) (found []gpu) {
	for _, g := range gpus {
		if g.index == item || isUUID(item) && strings.HasPrefix(g.uuid, item) {
			found = append(found, g)
		}
		found = append(found, matchingGPUs(g.slices, item)...)
	}
	return found
}

// Devices names the GPUs of a host that its owner says has count of them: those
// that were found, and then others that nvidia-smi does not know. It returns
// fewer if CUDA_VISIBLE_DEVICES lists fewer, since the rest are not this peer's.
func (h *Host) Devices(count int) []string {
	names := slices.Clone(h.GPUs)
	others := h.visible
	if len(others) == 0 {
		for i := range count + len(h.cards) {
			others = append(others, strconv.Itoa(i))
		}
	}
	for _, name := range others {
		known := matchingGPUs(h.cards, name)
		if len(known) == 1 && !known[0].divided {
			name = known[0].name()
		} else if len(known) > 0 {
			continue
		}
		if !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names[:min(count, len(names))]
}

// CardOf returns the UUID and the number of the card that one of Devices is, or is a slice of, as far as they are known.
func (h *Host) CardOf(device string) (uuid, index string) {
	for _, card := range h.cards {
		if len(matchingGPUs([]gpu{card}, device)) > 0 {
			return card.uuid, card.index
		}
	}
	if isIndex(device) {
		return "", device
	}
	// A slice's older name is MIG-, its card's UUID, and two numbers.
	uuid, _, _ = strings.Cut(strings.TrimPrefix(device, "MIG-"), "/")
	return uuid, ""
}
