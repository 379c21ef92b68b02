package spec

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"
)

var (
	shells     = []string{"sh", "bash", "dash", "ash", "ksh", "mksh", "zsh"}
	scriptFlag = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^-[a-zA-Z]*c[a-zA-Z]*$`) })
	// plainWord means the same to a shell wherever it stands.
	plainWord      = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[a-zA-Z0-9_./:@%+,-]+$`) })
	endsInVariable = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`\$\w+$`) })
)

// shellScript returns the place of the script in a command such as `env X=1 bash -e -c SCRIPT`, or -1.
func shellScript(command []string) int {
	shell := slices.IndexFunc(command, func(arg string) bool { return slices.Contains(shells, path.Base(arg)) })
	for at, flagged := shell+1, false; shell >= 0 && at < len(command); at++ {
		switch arg := command[at]; {
		case strings.HasPrefix(arg, "-") || strings.HasPrefix(arg, "+"):
			flagged = flagged || scriptFlag().MatchString(arg)
			// As in -eo pipefail.
			if !strings.HasPrefix(arg, "--") && strings.HasSuffix(strings.ToLower(arg), "o") {
				at++
			}
		case flagged:
			return at
		default:
			return -1
		}
	}
	return -1
}

// fillScript never puts a value into a script that the shell could read as syntax: it puts the value's variable there.
// The quotes around it only keep the value in one piece, so misjudging them is not dangerous.
// Where a shell reads no variable, the script is still safe but wrong, and the error says so.
func fillScript(script string, blanks []blank) (_ string, err error) {
	var filled strings.Builder
	var quoting quoting
	for at := 0; at < len(script); {
		found := slices.IndexFunc(blanks, func(b blank) bool { return strings.HasPrefix(script[at:], b.placeholder) })
		// ${name} is the shell's own variable.
		if found < 0 || blanks[found].variable != "" && at > 0 && script[at-1] == '$' {
			quoting.read(script[:at+1])
			filled.WriteByte(script[at])
			at++
			continue
		}
		b, before := blanks[found], script[:at]
		at += len(b.placeholder)
		// A 2 before > would name a stream, and letters after $name would lengthen the name.
		joins := !quoting.inDocument && quoting.closer() != '\'' && (strings.HasPrefix(script[at:], "<") || strings.HasPrefix(script[at:], ">") || endsInVariable().MatchString(before))
		if quoting.escaped = false; b.variable == "" || plainWord().MatchString(b.value) && (!joins || inArithmetic(before)) {
			filled.WriteString(b.value)
			continue
		}
		if filled.WriteString(quoting.around("${" + b.variable + "}")); quoting.inDocument && quoting.literal {
			err = fmt.Errorf("%s is %.80q, which cannot go safely into a quoted here-document; read it there from the environment, as %s", b.placeholder, b.value, b.variable)
		}
	}
	return filled.String(), err
}

// inArithmetic reports whether the script so far ends inside $(( )), where < and > compare, and quotes are an error.
func inArithmetic(before string) bool {
	return strings.LastIndex(before, "((") > strings.LastIndex(before, "))")
}

// quoting follows a shell through a script.
type quoting struct {
	// closers has what ends each quote and parenthesis that is open. A newline ends a comment.
	closers []byte
	escaped bool
	// document is the word that ends a here-document, and inDocument is set from the line after the one that names it.
	document   string
	inDocument bool
	// literal means that the word was quoted, so that the shell reads no variable in the document.
	literal bool
}

var documentStart = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`<<-?\s*(['"\\]?)(\w+)`) })

func (q *quoting) closer() byte {
	if len(q.closers) == 0 {
		return 0
	}
	return q.closers[len(q.closers)-1]
}

// read takes in the last byte of the script so far.
func (q *quoting) read(script string) {
	before, c := script[:len(script)-1], script[len(script)-1]
	if c == '\n' && (q.closer() == 0 || q.closer() == ')') {
		q.endLine(before[strings.LastIndexByte(before, '\n')+1:])
	}
	switch closer := q.closer(); {
	case q.inDocument:
	case q.escaped:
		q.escaped = false
	case c == closer:
		q.closers = q.closers[:len(q.closers)-1]
	case closer == '\'' || closer == '\n':
	case c == '\\':
		q.escaped = true
	case c == '`':
		q.closers = append(q.closers, c)
	case c == '(' && (closer != '"' || strings.HasSuffix(before, "$")):
		q.closers = append(q.closers, ')')
	case closer == '"':
	case c == '"' || c == '\'':
		q.closers = append(q.closers, c)
	case c == '#' && (before == "" || strings.TrimSpace(before[len(before)-1:]) == ""):
		q.closers = append(q.closers, '\n')
	}
}

func (q *quoting) endLine(line string) {
	if q.inDocument {
		q.inDocument = strings.TrimSpace(line) != q.document
	} else if start := documentStart().FindStringSubmatch(line); start != nil && !strings.Contains(line, "<<<") && !strings.Contains(line, "((") {
		q.document, q.inDocument, q.literal = start[2], true, start[1] != ""
	}
}

// around quotes a variable so that it gives one piece of text at this point.
func (q *quoting) around(variable string) string {
	switch {
	case q.inDocument || q.closer() == '"':
		return variable
	case q.closer() == '\'':
		return `'"` + variable + `"'`
	}
	return `"` + variable + `"`
}
