package main

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"al.essio.dev/pkg/shellescape"
	"github.com/spf13/pflag"
)

// flagsToCarry returns the flags given that say which state folder and fleet are meant.
// A token is a secret and a pipe cannot be read again, so only files are named.
func (a *app) flagsToCarry(flags *pflag.FlagSet) (carried []string) {
	if flags.Changed("dir") {
		carried = append(carried, "--dir", absolute(a.dir))
	}
	for _, file := range []fileFlag{{"config", a.configPath}, {"swarm-key", a.settings.SwarmKey}, {"join", a.settings.Join}} {
		if flags.Changed(file.flag) && isLastingFile(file.path) {
			carried = append(carried, "--"+file.flag, absolute(file.path))
		}
	}
	if flags.Changed("bootstrap") {
		for _, addr := range a.settings.Bootstrap {
			carried = append(carried, "--bootstrap", addr)
		}
	}
	return carried
}

func isLastingFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular() && path != "/dev/stdin" && !strings.HasPrefix(path, "/dev/fd/")
}

// absolute lets a path be used from another folder.
func absolute(path string) string {
	if whole, err := filepath.Abs(path); err == nil {
		return whole
	}
	return path
}

// commandLine writes a command for the user to paste into a shell.
func (a *app) commandLine(args ...string) string {
	return a.socketToCarry() + shellescape.QuoteCommand(slices.Concat([]string{"orthant"}, args, a.carried))
}

func (a *app) waitCommand(job string, to destination) string {
	return a.commandLine(append([]string{"wait", job}, to.flags()...)...)
}

// quotedCommand is a command that a message tells the user to run on this machine.
var quotedCommand = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile("`orthant (jobs|status|logs|wait|cancel|retry|query|links|doctor|resume)( [^`]*)?`|with `orthant node`")
})

// clientCommand begins one that heeds ORTHANT_SOCKET.
var clientCommand = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile("`orthant (jobs|status|logs|wait|cancel|retry|query|links)\\b")
})

// completeCommands adds the carried flags and socket to the commands in a message, since package node cannot know them.
func (a *app) completeCommands(message string) string {
	return clientCommand().ReplaceAllStringFunc(a.addCarried(message), func(command string) string { return "`" + a.socketToCarry() + command[1:] })
}

func (a *app) addCarried(message string) string {
	if len(a.carried) == 0 {
		return message
	}
	flags := " " + shellescape.QuoteCommand(a.carried)
	if strings.Contains(message, flags) {
		return message
	}
	return quotedCommand().ReplaceAllStringFunc(message, func(command string) string {
		return strings.TrimSuffix(command, "`") + flags + "`"
	})
}
