package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/orthant/orthant/node/internal/files"
	"github.com/orthant/orthant/node/internal/jobs/follow"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/node/internal/rpc"
)

// Wait follows a job to its end, delivering its results. It goes on with whichever
// keeper leads, outlasts a restart of the only one, and says so through OnProgress. A client
// from [Connect] outlasts its own peer too, if the job has other keepers. Leaving it does
// not stop the job.
func (c *Client) Wait(ctx context.Context, id string, options WaitOptions) (JobStatus, error) {
	if err := options.prepare(); err != nil {
		return JobStatus{}, err
	}
	line := c.openLine()
	defer line.close()
	return line.follow(ctx, id, options, &wire.Follow{UntilEnd: true})
}

// Logs writes a job's output: that of subtasks that have ended, and what running ones have written so far.
func (c *Client) Logs(ctx context.Context, id string, options LogOptions) error {
	switch {
	case options.Attempt < 0 || options.Attempt > math.MaxInt32:
		return rpc.Invalidf("there is no attempt %d; attempts count from 1", options.Attempt)
	case options.Attempt > 0 && options.Index == nil:
		return rpc.Invalidf("an attempt belongs to one subtask; give its index too")
	}
	request := &wire.Follow{Index: options.Index, Attempt: uint32(options.Attempt), UntilEnd: options.Follow, Live: options.Follow}
	line := c.openLine()
	defer line.close()
	status, err := line.follow(ctx, id, WaitOptions{Stdout: options.Stdout, Stderr: options.Stderr}, request)
	for _, s := range status.Subtasks {
		if strings.HasPrefix(s.Cause, wire.DamagedCause) {
			err = errors.Join(err, fmt.Errorf("index %d: %s", s.Index, s.Cause))
		}
	}
	return err
}

// prepare finds a folder that cannot be written before any work is done.
func (o WaitOptions) prepare() error {
	for _, dir := range [...]string{o.Results, o.Into} {
		if dir == "" {
			continue
		}
		if err := files.Prepare(dir); err != nil && !files.Exhausted(err) {
			return rpc.Invalidf("cannot make the results folder: %w", err)
		}
	}
	return nil
}

// follow returns the job's last status, with the subtasks that have ended.
func (l *line) follow(ctx context.Context, id string, o WaitOptions, request *wire.Follow) (JobStatus, error) {
	status, ended := JobStatus{ID: id}, map[int64]SubtaskStatus{}
	err := follow.Job(ctx, l.ask, id, follow.Options{
		Results: o.Results, Into: o.Into, Stdout: o.Stdout, Stderr: o.Stderr, OnNote: o.OnNote, OnDownload: counting(o.OnDownload),
		OnProgress: func(summary *wire.Summary) {
			l.note(summary)
			if status = newJobStatus(summary); o.OnProgress != nil {
				o.OnProgress(status)
			}
		},
		OnSubtask: func(s *wire.Subtask) {
			if ended[s.GetIndex()] = newSubtaskStatus(s); o.OnSubtask != nil {
				o.OnSubtask(ended[s.GetIndex()])
			}
		},
	}, request)
	status.Subtasks = slices.AppendSeq(make([]SubtaskStatus, 0, len(ended)), maps.Values(ended))
	slices.SortFunc(status.Subtasks, func(a, b SubtaskStatus) int { return cmp.Compare(a.Index, b.Index) })
	return status, err
}
