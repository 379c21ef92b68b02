package node

import (
	"encoding/json"
	"maps"
	"slices"
)

// Params is a subtask's value of each column. In JSON it is an object. Unlike a map it can be compared with ==.
type Params struct{ names, values Texts }

func newParams(names, values []string) Params {
	count := min(len(names), len(values))
	return Params{newTexts(names[:count]), newTexts(values[:count])}
}

// Names lists the columns in order.
func (p Params) Names() []string { return p.names.List() }

// Values lists the values in the order of Names.
func (p Params) Values() []string { return p.values.List() }

// MarshalJSON writes an object.
func (p Params) MarshalJSON() ([]byte, error) {
	byName, values := map[string]string{}, p.Values()
	for i, name := range p.Names() {
		byName[name] = values[i]
	}
	return json.Marshal(byName)
}

// UnmarshalJSON reads an object, and puts the columns in order of name.
func (p *Params) UnmarshalJSON(data []byte) error {
	var byName map[string]string
	err := json.Unmarshal(data, &byName)
	names := slices.Sorted(maps.Keys(byName))
	values := make([]string, len(names))
	for i, name := range names {
		values[i] = byName[name]
	}
	*p = newParams(names, values)
	return err
}
