package main

import (
	"context"
	"strings"
	"time"

	"github.com/orthant/orthant/cmd/orthant/internal/format"
	"github.com/orthant/orthant/node"
)

// watch prints a line for each machine that comes to match or ceases to, until it is interrupted.
func (a *app) watch(ctx context.Context, query node.Query) error {
	ctx, stop := interruptible(ctx)
	defer stop()
	fleet, err := a.reach(ctx)
	if err != nil {
		return err
	}
	defer fleet.close()
	a.noteIfAlone(fleet)
	a.notef("watching; + is a machine that matches from now on, - one that no longer does; Ctrl-C ends it")
	keys := keysShown(query)
	for change, err := range fleet.Watch(ctx, query) {
		switch {
		case err != nil:
		case a.json:
			err = a.printJSON(change)
		default:
			a.printChange(change, keys)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (a *app) printChange(change node.Change, keys []string) {
	sign := "-"
	if change.Matches {
		sign = "+"
	}
	values := make([]string, len(keys))
	for i, key := range keys {
		values[i] = key + "=" + matchCell(change.Match, key)
	}
	a.printf("%s  %s %-7s  %-20s  %s", time.Now().Format(time.TimeOnly), sign, change.Cause, format.Peer(change.Name, change.ID), strings.Join(values, "  "))
}
