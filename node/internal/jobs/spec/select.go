package spec

import (
	"fmt"
	"slices"

	"github.com/orthant/orthant/node/internal/jobs/wire"
)

// Find is SubtaskAt for an index that a user gave.
func (j *Job) Find(index int64) (subtask int, err error) {
	subtask, ok := j.SubtaskAt(index)
	if !ok {
		return 0, fmt.Errorf("job %s has no index %d; its indexes run from %d to %d", j.ID, index, j.Index(0), j.Index(j.Subtasks-1))
	}
	return subtask, nil
}

// Select returns the subtasks at some indexes, in order and once each. The job must have every one.
func (j *Job) Select(indexes *wire.Indexes) (subtasks []int, err error) {
	for _, r := range indexes.GetRanges() {
		if r.GetFirst() < 0 || r.GetLast() < r.GetFirst() || r.GetStep() < 0 {
			return nil, fmt.Errorf("the indexes %d-%d:%d must run upwards from 0 or more, like 1-100", r.GetFirst(), r.GetLast(), r.GetStep())
		}
		for i := int64(0); i <= stepsOf(r); i++ {
			s, err := j.Find(r.GetFirst() + i*step(r))
			if err != nil {
				return nil, err
			}
			if subtasks = append(subtasks, s); len(subtasks) > MaxSubtasks {
				return nil, fmt.Errorf("more indexes are given than the limit of %d", MaxSubtasks)
			}
		}
	}
	slices.Sort(subtasks)
	return slices.Compact(subtasks), nil
}

// GroupsOf returns the places in Groups of some subtasks, which are in order.
func (j *Job) GroupsOf(subtasks []int) (groups []uint32) {
	for _, s := range subtasks {
		if g := uint32(j.GroupNumberOf(s)); len(groups) == 0 || groups[len(groups)-1] != g {
			groups = append(groups, g)
		}
	}
	return groups
}
