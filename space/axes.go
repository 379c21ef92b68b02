package space

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"unicode"
)

// MaxAxes is the most axes that a fleet can have.
const MaxAxes = 6

const (
	// classOfOne leaves four octaves of classes below one core or one GiB.
	classOfOne = 17
	// unaskedGPUWaste is above any sum of class differences.
	unaskedGPUWaste = MaxAxes << 16
)

// Axes lists the attributes that give a peer its position.
type Axes []string

// DefaultAxes returns cpu, mem, disk and gpu.
func DefaultAxes() Axes { return Axes{CPU, Mem, Disk, GPU} }

// ParseAxes reads a list such as "cpu,mem".
func ParseAxes(text string) (Axes, error) {
	axes := Axes(strings.FieldsFunc(fold(text), func(r rune) bool { return r == ',' || unicode.IsSpace(r) }))
	if len(axes) == 0 || len(axes) > MaxAxes {
		return nil, fmt.Errorf("axes %q: name 1 to %d attributes, like %s", text, MaxAxes, DefaultAxes())
	}
	for i, axis := range axes {
		if err := checkKey(axis); err != nil {
			return nil, fmt.Errorf("axes %q: %w", text, err)
		}
		if alwaysLabel(axis) {
			return nil, fmt.Errorf("axes %q: %s is a label, and an axis must be a number", text, axis)
		}
		if slices.Contains(axes[:i], axis) {
			return nil, fmt.Errorf("axes %q: %s is named twice", text, axis)
		}
	}
	return axes, nil
}

func (a Axes) String() string { return strings.Join(a, ",") }

// Class is the logarithm of a value in quarter octaves, so that doubling memory
// goes as far as doubling cores. Only "none" has class 0.
func Class(key string, value float64) uint16 {
	if some := value > 0; !some {
		return 0
	}
	if key == Mem || key == Disk {
		value /= gibibyte
	}
	return uint16(min(max(classOfOne+math.Round(4*math.Log2(value)), 1), math.MaxUint16))
}

// Waste ranks a match: the classes by which it exceeds r, summed over the axes,
// with a penalty above any such sum for a GPU that r does not ask for.
func (r Requirement) Waste(axes Axes, capacity Amounts) int {
	waste := 0
	for _, axis := range axes {
		waste += r.excess(axis, Class(axis, capacity[axis]))
	}
	return waste + r.gpuPenalty(capacity[GPU] > 0)
}

// WasteOfClasses is a lower bound on the waste of any match that has at least these classes. A lookup passes over cells
// by it, so if it ever exceeded Waste, the best fit could be missed.
func (r Requirement) WasteOfClasses(axes Axes, classes []uint16) int {
	waste := 0
	for i, axis := range axes {
		waste += r.excess(axis, classes[i]) + r.gpuPenalty(axis == GPU && classes[i] > 0)
	}
	return waste
}

func (r Requirement) excess(axis string, class uint16) int {
	return max(0, int(class)-int(Class(axis, r.Floor(axis))))
}

func (r Requirement) gpuPenalty(hasGPU bool) int {
	if hasGPU && r.Floor(GPU) == 0 {
		return unaskedGPUWaste
	}
	return 0
}
