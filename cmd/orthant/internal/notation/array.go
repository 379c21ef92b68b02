package notation

import (
	"cmp"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"sync"

	"github.com/orthant/orthant/cmd/orthant/internal/items"
	"github.com/orthant/orthant/node"
)

var (
	rangePattern = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`^(\d+)(?:\s*(?:-|–|\.\.)\s*(\d+)(?:\s*:\s*(\d+))?)?$`)
	})
	// thousandsPattern is the 1,000 of 1-1,000, which as a list would be a 1 and a padded 0.
	thousandsPattern = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`\b[1-9]\d{0,2},000\s*($|[,:])`) })
)

// Array reads ranges with commas between them, like "1,5,7-9".
func Array(text string) ([]node.Range, error) {
	if thousandsPattern().MatchString(text) {
		return nil, fmt.Errorf("%q: a comma starts another range; write a thousand as 1000", text)
	}
	var ranges []node.Range
	for part := range strings.SplitSeq(text, ",") {
		if strings.TrimSpace(part) == "" {
			return nil, notRange(text)
		}
		r, err := oneRange(strings.TrimSpace(part))
		if err != nil {
			return nil, err
		}
		ranges = append(ranges, r)
	}
	return ranges, nil
}

// CheckIndexes refuses ranges that share a number.
func CheckIndexes(ranges []node.Range) error {
	if len(ranges) < 2 {
		return nil
	}
	seen := map[int64]bool{}
	for _, r := range ranges {
		// An array of more than items.Max is refused for its size, so there is no need to look further.
		for i := int64(0); i <= (r.Last-r.First)/r.Step && len(seen) <= items.Max; i++ {
			index := r.First + i*r.Step
			if seen[index] {
				return fmt.Errorf("the index %d is given twice; keep one", index)
			}
			seen[index] = true
		}
	}
	return nil
}

// oneRange reads "1-1000", "0-100:5", "008-010" or a lone "7".
func oneRange(text string) (node.Range, error) {
	parts := rangePattern().FindStringSubmatch(text)
	if parts == nil {
		return node.Range{}, notRange(text)
	}
	var numbers [3]int64
	for i, digits := range []string{parts[1], cmp.Or(parts[2], parts[1]), cmp.Or(parts[3], "1")} {
		var err error
		if numbers[i], err = strconv.ParseInt(digits, 10, 64); err != nil {
			return node.Range{}, fmt.Errorf("%q: %s is too large a number", text, digits)
		}
	}
	r := node.Range{First: numbers[0], Last: numbers[1], Step: numbers[2], Width: max(paddedWidth(parts[1]), paddedWidth(parts[2]))}
	switch {
	case r.First > r.Last:
		return r, fmt.Errorf("%q runs backwards; write %s-%s", text, parts[2], parts[1])
	case r.Step == 0:
		return r, fmt.Errorf("%q has a step of 0; use 1 or more", text)
	}
	return r, nil
}

func paddedWidth(digits string) int {
	if len(digits) > 1 && digits[0] == '0' {
		return len(digits)
	}
	return 0
}

func notRange(text string) error {
	return fmt.Errorf("%q is not a range; write it like 1-1000, 0-100:5 with a step, or 1,5,7-9", text)
}
