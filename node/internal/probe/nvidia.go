package probe

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"
)

// gpuTimeouts bound each try of nvidia-smi. It hangs when the driver does, and
// its first run after a boot is slow, because that starts the driver.
var gpuTimeouts = []time.Duration{4 * time.Second, 10 * time.Second}

var errNoAnswer = errors.New("gave no answer")

// gpu is a card, or a MIG slice of one.
type gpu struct {
	index, uuid, model string
	memory             float64 // bytes; 0 where the device has none of its own
	// A card in MIG mode runs programs only on its slices, and may have none.
	divided bool
	slices  []gpu
}

// listCards asks its three questions at once, since each can take seconds.
func listCards(ctx context.Context, timeouts []time.Duration) ([]gpu, error) {
	const csv = "--format=csv,noheader,nounits"
	var modes, listing string
	var asking sync.WaitGroup
	// Their errors are ignored: a driver from before MIG refuses the query of modes, and has no slices to list.
	asking.Go(func() { modes, _ = nvidiaSMI(ctx, timeouts, "--query-gpu=uuid,mig.mode.current", csv) })
	asking.Go(func() { listing, _ = nvidiaSMI(ctx, timeouts, "-L") })
	table, err := nvidiaSMI(ctx, timeouts, "--query-gpu=index,uuid,name,memory.total", csv)
	asking.Wait()
	if err != nil {
		return nil, err
	}
	cards, err := parseCards(table)
	divide(cards, modes, listing)
	return cards, err
}

func nvidiaSMI(ctx context.Context, timeouts []time.Duration, args ...string) (out string, err error) {
	for _, timeout := range timeouts {
		if out, err = tryNvidiaSMI(ctx, timeout, args); !errors.Is(err, errNoAnswer) {
			break
		}
	}
	return out, err
}

func tryNvidiaSMI(ctx context.Context, timeout time.Duration, args []string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, "nvidia-smi", args...)
	if cmd.Err != nil {
		return "", cmd.Err
	}
	cmd.WaitDelay = time.Second
	var out []byte
	// A process stuck in the driver survives SIGKILL, so do not wait for its end.
	done := make(chan error, 1)
	go func() {
		var err error
		out, err = cmd.CombinedOutput()
		done <- err
	}()
	select {
	case err := <-done:
		if err == nil {
			return string(out), nil
		}
		if ctx.Err() == nil {
			return "", fmt.Errorf("ended with %w: %.200q", err, strings.TrimSpace(string(out)))
		}
	case <-ctx.Done():
	}
	return "", fmt.Errorf("%w within %v", errNoAnswer, timeout)
}

// parseCards skips lines that are no device: drivers print warnings among them.
func parseCards(text string) ([]gpu, error) {
	var cards []gpu
	for line := range strings.Lines(text) {
		fields := strings.Split(line, ",")
		for i := range fields {
			fields[i] = strings.TrimSpace(fields[i])
		}
		if !isIndex(fields[0]) || len(fields) < 4 {
			continue
		}
		last := len(fields) - 1
		mebibytes, _ := strconv.ParseUint(fields[last], 10, 32)
		cards = append(cards, gpu{
			index: fields[0], uuid: fields[1],
			model:  strings.Join(fields[2:last], " "),
			memory: float64(mebibytes << 20),
		})
	}
	if text = strings.TrimSpace(text); len(cards) == 0 && text != "" {
		return nil, fmt.Errorf("printed no device: %.200q", text)
	}
	return cards, nil
}

func isIndex(text string) bool {
	_, err := strconv.ParseUint(text, 10, 16)
	return err == nil
}

// `nvidia-smi -L` lists each card's slices below it:
//
//	GPU 0: NVIDIA A100-SXM4-80GB (UUID: GPU-7fda…)
//	  MIG 1g.10gb     Device  0: (UUID: MIG-feb8…)
var (
	cardLine  = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^GPU (\d+):`) })
	sliceLine = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^\s*MIG \S*?(\d+)gb.*\(UUID: (MIG-[^)]+)\)`) })
)

// divide marks the cards that are in MIG mode, and gives them their slices.
func divide(cards []gpu, modes, listing string) {
	for i := range cards {
		card := &cards[i]
		var below string // the index of the card that was listed last
		for line := range strings.Lines(listing) {
			if m := cardLine().FindStringSubmatch(line); m != nil {
				below = m[1]
			} else if m := sliceLine().FindStringSubmatch(line); m != nil && below == card.index {
				// A profile's name rounds its GiB up, so GB is nearer to what a program gets.
				gigabytes, _ := strconv.ParseUint(m[1], 10, 16)
				card.slices = append(card.slices, gpu{uuid: m[2], model: card.model + " MIG", memory: float64(gigabytes) * 1e9})
			}
		}
		card.divided = len(card.slices) > 0 || strings.Contains(modes, card.uuid+", Enabled")
	}
}
