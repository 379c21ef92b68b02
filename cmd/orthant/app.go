package main

import (
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"os"
	"time"

	"golang.org/x/term"

	"github.com/spf13/pflag"

	"github.com/orthant/orthant/cmd/orthant/internal/config"
	"github.com/orthant/orthant/cmd/orthant/internal/table"
	"github.com/orthant/orthant/space"
)

// app holds what every command shares. Results go to stdout, all else to stderr.
type app struct {
	stdin          io.Reader
	stdout, stderr io.Writer
	json           bool
	log            *slog.Logger
	logLevel       *slog.LevelVar

	dir, configPath string
	settings        config.Settings
	settingFlags    *pflag.FlagSet
	// carried are the flags that a printed command needs to reach the same folder and fleet.
	carried []string
	// socket is the one through which the command acts as a login, once it has tried to.
	socket string
	// visit is set when a flag names a fleet, which then wins over a peer on dir.
	visit bool
	// started tells an error of a command from one of its command line.
	started bool
}

// printJSON writes value to stdout on one line.
func (a *app) printJSON(value any) error {
	encoder := json.NewEncoder(a.stdout)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

// table starts a table on stdout; Flush prints it.
func (a *app) table(header ...string) *table.Table {
	return table.New(a.stdout, header...)
}

// printf writes one line of the result, with control characters escaped.
func (a *app) printf(format string, args ...any) {
	fmt.Fprintln(a.stdout, space.Printable(fmt.Sprintf(format, args...)))
}

// notef writes one line to stderr, with control characters escaped and the commands that it quotes completed.
func (a *app) notef(format string, args ...any) {
	fmt.Fprintln(a.stderr, space.Printable(a.completeCommands(fmt.Sprintf(format, args...))))
}

// noteIfSlow says what the program is doing, unless done is called soon.
func (a *app) noteIfSlow(doing string) (done func() bool) {
	return time.AfterFunc(2*time.Second, func() { a.notef("still %s", doing) }).Stop
}

func isTerminal(w io.Writer) bool {
	file, ok := w.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// readInput reads a file, or stdin for "-", and names it in an error.
func readInput[T any](path string, stdin io.Reader, read func(io.Reader) (T, error)) (value T, err error) {
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return value, err
		}
		defer file.Close()
		stdin = file
	}
	if value, err = read(stdin); err != nil {
		return value, fmt.Errorf("%s: %w", inputName(path), err)
	}
	return value, nil
}

func inputName(path string) string {
	if path == "-" {
		return "standard input"
	}
	return path
}

func sameFile(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}

// orEmpty makes a list [] in JSON, where nil would be null.
func orEmpty[T any](list []T) []T {
	if list == nil {
		return []T{}
	}
	return list
}
