package document

import (
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	"go.yaml.in/yaml/v3"
)

// pair is a key of a mapping, with its value.
type pair struct {
	// name is the key in the spelling by which keys are compared.
	name       string
	key, value Value
}

// pairs returns a mapping's own pairs, then those that it merges with <<.
// Of two with one name it keeps the first.
func (v Value) pairs(spell func(key string) string) ([]pair, error) {
	if v.node.Kind != yaml.MappingNode && !v.Empty() {
		return nil, v.Errorf(`lines like "key: value" are wanted here, with a space after the colon`)
	}
	var all []pair
	named, visited := map[string]bool{}, map[*yaml.Node]bool{}
	for todo := []Value{v}; len(todo) > 0; {
		next := todo[0]
		if todo = todo[1:]; visited[next.node] {
			continue
		}
		visited[next.node] = true
		own, merged, err := next.ownPairs(spell)
		if err != nil {
			return nil, err
		}
		for _, p := range own {
			if !named[p.name] {
				named[p.name], all = true, append(all, p)
			}
		}
		todo = slices.Concat(merged, todo)
	}
	return all, nil
}

func (v Value) ownPairs(spell func(key string) string) (own []pair, merged []Value, err error) {
	lines := map[string]int{}
	for nodes := range slices.Chunk(v.node.Content, 2) {
		key, value := v.at(nodes[0]), v.at(nodes[1])
		if key.node.Kind != yaml.ScalarNode {
			return nil, nil, key.Errorf("a key is a plain word; quote text that holds braces or brackets")
		}
		name := spell(key.node.Value)
		if line, repeated := lines[name]; repeated && line == key.node.Line {
			return nil, nil, key.Errorf("%s is there twice; keep one", name)
		} else if repeated {
			return nil, nil, key.Errorf("%s is already set on line %d; keep one", name, line)
		}
		lines[name] = key.node.Line
		if key.node.ShortTag() != "!!merge" {
			own = append(own, pair{name, key, value})
			continue
		}
		merged = value.List()
		if slices.ContainsFunc(merged, func(m Value) bool { return m.node.Kind != yaml.MappingNode }) {
			return nil, nil, key.Errorf("<< takes keys from elsewhere; write <<: *NAME or <<: [*ONE, *OTHER], where &NAME marks the keys")
		}
	}
	return own, merged, nil
}

// Entries is Texts that also takes a mapping, each of whose pairs join turns into one entry.
func (v Value) Entries(join func(key, value string) string) ([]string, error) {
	if v.node.Kind != yaml.MappingNode {
		return v.Texts()
	}
	var texts []string
	err := v.Each(func(key string, value Value) error {
		text, err := value.Text()
		texts = append(texts, join(key, text))
		return err
	})
	return texts, err
}

// Each visits a mapping's pairs in order, with the keys as they are written.
func (v Value) Each(visit func(key string, value Value) error) error {
	pairs, err := v.pairs(func(key string) string { return key })
	if err != nil {
		return err
	}
	for _, p := range pairs {
		if err := visit(p.name, p.value); err != nil {
			return err
		}
	}
	return nil
}

// Fields holds a reader for each key that a mapping may have.
type Fields map[string]func(Value) error

var keySpelling = strings.NewReplacer("-", "_", " ", "_")

// Read hands the value of each key to its reader. Keys ignore case, and take -
// for _. A key with no value counts as absent; an unknown or repeated one is refused.
// Keys that start with x- are skipped: they are a place for anchors.
func (v Value) Read(fields Fields) error {
	pairs, err := v.pairs(func(key string) string { return keySpelling.Replace(strings.ToLower(strings.TrimSpace(key))) })
	if err != nil {
		return err
	}
	for _, p := range pairs {
		read, known := fields[p.name]
		switch {
		case strings.HasPrefix(p.name, "x_"), known && p.value.Empty():
			continue
		case !known:
			return p.key.Errorf("unknown key %q; %s", p.key.node.Value, p.suggest(slices.Sorted(maps.Keys(fields))))
		}
		if err := read(p.value); err != nil {
			return p.value.Place(p.name, err)
		}
	}
	return nil
}

// Place gives an error in the value of a key its line, unless it has one.
func (v Value) Place(key string, err error) error {
	if _, placed := errors.AsType[*Error](err); err == nil || placed {
		return err
	}
	return v.Errorf("%s: %w", key, err)
}

func (p pair) suggest(known []string) string {
	const mostTypos, longestKey = 2, 32
	distance := func(key string) int { return levenshtein.ComputeDistance(p.name[:min(len(p.name), longestKey)], key) }
	nearest := slices.MinFunc(known, func(a, b string) int { return distance(a) - distance(b) })
	switch {
	case distance(nearest) <= mostTypos:
		return "did you mean " + nearest + "?"
	case hasAnchor(p.value.node):
		return "if it only holds anchors, name it x-" + strings.TrimLeft(p.key.node.Value, "._")
	}
	return "the keys here are " + strings.Join(known, ", ")
}

func hasAnchor(node *yaml.Node) bool {
	return node.Anchor != "" || slices.ContainsFunc(node.Content, hasAnchor)
}
