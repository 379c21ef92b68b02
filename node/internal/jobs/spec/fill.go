package spec

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/orthant/orthant/node/internal/files"
	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/scheduler/job"
)

func placeholderOf(task *wire.Task) string { return cmp.Or(task.GetPlaceholder(), "{}") }

// A blank is a placeholder, and what takes its place in one subtask.
type blank struct {
	placeholder, value string
	// variable is the column's variable in the environment. The item has none here.
	variable string
}

// blanks lists a subtask's columns, and then its item. A lone command has neither, so its texts stay as they are.
func (j *Job) blanks(subtask int) (blanks []blank) {
	g := j.GroupOf(subtask)
	row := g.row(subtask)
	for i, value := range row.GetValues() {
		blanks = append(blanks, blank{"{" + g.Columns()[i] + "}", value, "ORTHANT_PARAM_" + strconv.Itoa(i+1)})
	}
	if g.array != nil || row.GetText() != "" || row.GetBlank() {
		blanks = append(blanks, blank{placeholder: placeholderOf(g.Task), value: j.Item(subtask)})
	}
	return blanks
}

// fill reads each text once, so that a value which looks like a placeholder stays as it is.
func fill(texts []string, blanks []blank, quote func(value string) string) []string {
	if len(texts) == 0 || len(blanks) == 0 {
		return texts
	}
	var pairs []string
	for _, b := range blanks {
		pairs = append(pairs, b.placeholder, quote(b.value))
	}
	replacer, filled := strings.NewReplacer(pairs...), make([]string, len(texts))
	for i, text := range texts {
		filled[i] = replacer.Replace(text)
	}
	return filled
}

func asItIs(value string) string { return value }

// Command returns a subtask's arguments.
func (j *Job) Command(subtask int) []string {
	command, _ := j.command(subtask) // Check has refused a job with such a fault.
	return command
}

func (j *Job) command(subtask int) (filled []string, err error) {
	g, blanks := j.GroupOf(subtask), j.blanks(subtask)
	command := g.GetCommand()
	if own := g.item(subtask).GetCommand(); len(own) > 0 {
		command = own
	}
	filled = fill(command, blanks, asItIs)
	if len(g.Columns()) > 0 {
		if at := shellScript(command); at >= 0 {
			filled[at], err = fillScript(command[at], blanks)
		}
	}
	return filled, err
}

// Patterns returns the globs of a subtask's outputs: those that may match nothing, and those that must match.
func (j *Job) Patterns(subtask int) (optional, required []string) {
	g := j.GroupOf(subtask)
	optional, required = g.withPlainBraces(g.GetOutputs()), g.withPlainBraces(g.GetRequired())
	if !g.fillsPatterns() {
		return optional, required
	}
	blanks := j.blanks(subtask)
	return fill(optional, blanks, files.Plain), fill(required, blanks, files.Plain)
}

func (g *Group) fillsPatterns() bool {
	return g.GetFillsPatterns() || g.Source != NoGroup || len(g.Columns()) > 0
}

// CheckpointPatterns returns the globs of the files that are saved while a subtask runs.
func (j *Job) CheckpointPatterns(subtask int) []string {
	g := j.GroupOf(subtask)
	return fill(g.withPlainBraces(g.GetCheckpoints()), j.blanks(subtask), files.Plain)
}

// withPlainBraces escapes {} if there is another placeholder. As a pattern it would match the empty text.
func (g *Group) withPlainBraces(globs []string) []string {
	own := g.GetPlaceholder()
	if own == "" {
		return globs
	}
	escape, plain := strings.NewReplacer(own, own, `\{`, `\{`, "{}", `\{\}`), make([]string, len(globs))
	for i, glob := range globs {
		plain[i] = escape.Replace(glob)
	}
	return plain
}

// Environment returns what an attempt adds to the clean environment.
func (j *Job) Environment(a job.Attempt, peerName string) []string {
	// The first release left ORTHANT_JOB to the user, whose value comes later and wins.
	return slices.Concat([]string{"ORTHANT_JOB=" + j.ID}, j.ownEnvironment(a.Subtask), []string{
		"ORTHANT_ITEM=" + j.Item(a.Subtask),
		"ORTHANT_INDEX=" + strconv.FormatInt(j.Index(a.Subtask), 10),
		"ORTHANT_ATTEMPT=" + strconv.Itoa(a.Number),
		"ORTHANT_PEER_NAME=" + peerName,
	})
}

// ownEnvironment is the part of Environment that the submitter chose.
func (j *Job) ownEnvironment(subtask int) (env []string) {
	g, blanks := j.GroupOf(subtask), j.blanks(subtask)
	columns := blanks[:len(g.Columns())]
	if g.GetPlaceholder() == "" {
		blanks = columns
	}
	for _, variable := range g.GetEnv() {
		key, value, _ := strings.Cut(variable, "=")
		env = append(env, key+"="+fill([]string{value}, blanks, asItIs)[0])
	}
	for _, column := range columns {
		env = append(env, column.variable+"="+column.value)
	}
	return env
}

// Varies reports whether a text has a group's item or one of its columns in it.
func (j *Job) Varies(group int, text string) bool {
	return slices.ContainsFunc(j.blanks(j.Groups[group].First), func(b blank) bool { return strings.Contains(text, b.placeholder) })
}

// FillPath fills in the path of one of a subtask's inputs. Only the path as it was written may lead up, or start from the root.
func (j *Job) FillPath(subtask int, path string) (string, error) {
	blanks := j.blanks(subtask)
	filled := fill([]string{path}, blanks, asItIs)[0]
	plain := fill([]string{path}, blanks, func(string) string { return "x" })[0]
	for _, b := range blanks {
		if b.value == "" && strings.Contains(path, b.placeholder) {
			return "", fmt.Errorf("%s in the input %.200q is empty", b.placeholder, path)
		}
	}
	// A job file's paths have its folder before them, and a mark.
	fromRoot := func(path string) bool {
		return filepath.IsAbs(path) || strings.Contains(filepath.ToSlash(path), "/.//")
	}
	if stepsUp(filled) > stepsUp(plain) || fromRoot(filled) && !fromRoot(plain) {
		return "", fmt.Errorf("its value makes the input %.200q, which leads outside the work folder; give paths below one folder", filled)
	}
	return filled, nil
}

func stepsUp(path string) (count int) {
	for step := range strings.SplitSeq(filepath.ToSlash(path), "/") {
		if step == ".." {
			count++
		}
	}
	return count
}

// Describe names a subtask to people, as in: subtask 7 (count, sample=a).
func (j *Job) Describe(subtask int) string {
	g, about := j.GroupOf(subtask), []string{}
	if g.GetName() != "" {
		about = append(about, g.GetName())
	}
	if item := j.Item(subtask); item != "" {
		about = append(about, item)
	} else if values := j.Values(subtask); len(values) > 0 {
		about = append(about, g.Columns()[0]+"="+values[0])
	}
	if len(about) == 0 {
		return fmt.Sprint("subtask ", j.Index(subtask))
	}
	return fmt.Sprintf("subtask %d (%.120s)", j.Index(subtask), strings.Join(about, ", "))
}
