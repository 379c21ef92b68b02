package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
)

const (
	primeSlices = 20
	sliceWidth  = 500_000
	countFile   = "count.txt"
)

// newPrimesCommand is the demo's workload. This program is the only one that
// every machine is sure to have.
func newPrimesCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:    "count-primes SLICE",
		Hidden: true,
		Args:   cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			_, count, err := countSlice(args[0])
			if err == nil {
				a.printf("%d", count)
			}
			return err
		},
	}
}

// newSavePrimesCommand is the first stage of the demo's pipeline. The later half of the slices wait
// until a file exists, so that the job is sure to be half done when its request manager is killed.
func newSavePrimesCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "save-primes SLICE GATE",
		Hidden: true,
		Args:   cobra.ExactArgs(2),
		RunE: func(_ *cobra.Command, args []string) error {
			slice, count, err := countSlice(args[0])
			if err != nil {
				return err
			}
			for ; slice > primeSlices/2; time.Sleep(demoPoll) {
				if _, err := os.Stat(args[1]); err == nil {
					break
				}
			}
			return os.WriteFile(countFile, fmt.Append(nil, count), 0o600)
		},
	}
}

// newAddUpCommand is its second stage, which gets the first one's files.
func newAddUpCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:    "add-up STAGE",
		Hidden: true,
		Args:   cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			var counts []byte
			for slice := 1; slice <= primeSlices; slice++ {
				count, err := os.ReadFile(filepath.Join(args[0], strconv.Itoa(slice), countFile))
				if err != nil {
					return err
				}
				counts = fmt.Appendln(counts, string(count))
			}
			total, err := addUp(string(counts))
			a.printf("%d", total)
			return err
		},
	}
}

func addUp(counts string) (total int, err error) {
	for count := range strings.FieldsSeq(counts) {
		n, err := strconv.Atoi(count)
		if err != nil {
			return 0, err
		}
		total += n
	}
	return total, nil
}

func countSlice(text string) (slice, primes int, err error) {
	if slice, err = strconv.Atoi(text); err != nil || slice < 1 || slice > primeSlices {
		return 0, 0, usageErrorf("%q is not a slice from 1 to %d", text, primeSlices)
	}
	return slice, countPrimes(max(2, (slice-1)*sliceWidth), slice*sliceWidth), nil
}

// countPrimes sieves the numbers from low, which is at least 2, up to high.
func countPrimes(low, high int) int {
	count, composite := high-low, make([]bool, high-low)
	for factor := 2; factor*factor < high; factor++ {
		for multiple := max(factor, (low+factor-1)/factor) * factor; multiple < high; multiple += factor {
			if !composite[multiple-low] {
				composite[multiple-low] = true
				count--
			}
		}
	}
	return count
}
