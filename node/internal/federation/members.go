package federation

import (
	"regexp"
	"strings"
	"sync"

	"github.com/orthant/orthant/space"
)

// Label is the key of the label that names a peer's federation. Peers without it make up one more, whose name is empty.
const Label = "federation"

// Of returns the federation of a machine, in lower case.
func Of(m space.Machine) string { return strings.ToLower(m.Labels[Label]) }

// Inside narrows a requirement toward the members of a federation. A name that no term can spell
// leaves it as it is, so the caller still checks each match with Of.
func Inside(r space.Requirement, name string) space.Requirement {
	if name == "" {
		return with(r, "!=", "*")
	}
	return with(r, "=", name)
}

// Outside narrows a requirement away from the members of some federations, as far as Inside could.
func Outside(r space.Requirement, names []string) space.Requirement {
	for _, name := range names {
		if name == "" {
			r = with(r, "=", "*")
		} else {
			r = with(r, "!=", name)
		}
	}
	return r
}

var spellable = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^(\*|[\pL\pN_ .-]+)$`) }) // Compiling \pL would slow every start.

func with(r space.Requirement, operator, value string) space.Requirement {
	if !spellable().MatchString(value) {
		return r
	}
	if strings.ContainsAny(value, " .") {
		value = `"` + value + `"`
	}
	narrowed, err := space.ParseRequirement(r.String()+" "+Label+operator+value, nil)
	if err != nil {
		return r
	}
	return narrowed
}
