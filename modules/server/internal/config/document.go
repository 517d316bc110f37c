package config

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

const (
	// maxKeys bounds the library's search for repeats, which compares every pair.
	maxKeys = 1000
	nullTag = "!!null"
)

// parseDocument returns the file's one mapping, or nil if it has nothing.
func parseDocument(contents []byte) (*yaml.Node, error) {
	var root *yaml.Node
	for decoder := yaml.NewDecoder(bytes.NewReader(contents)); ; {
		var document yaml.Node
		err := decoder.Decode(&document)
		if errors.Is(err, io.EOF) {
			return root, nil
		}
		if err != nil && strings.Contains(err.Error(), "unknown anchor") { // the library quotes it, and it may be a password
			return nil, errors.New("a value begins with * and names no anchor; correct the name, or put the value in quotes")
		}
		if err != nil {
			return nil, fmt.Errorf("%w%s", err, syntaxHint(err, contents))
		}
		switch node := document.Content[0]; {
		case node.ShortTag() == nullTag:
		case node.Kind != yaml.MappingNode && strings.Contains(node.Value, noBreakSpace):
			return nil, fmt.Errorf("line %d: expected lines of the form `name: value`%s", node.Line, noBreakHint)
		case node.Kind != yaml.MappingNode:
			return nil, fmt.Errorf("line %d: expected lines of the form `name: value`; a file of ETCD_NAME=value lines belongs in the environment", node.Line)
		case root != nil:
			return nil, fmt.Errorf("line %d: a second YAML document begins; remove the `---` before it", node.Line)
		default:
			root = node
		}
		keys := 0
		if err := joinRepeats(&document, &keys); err != nil {
			return nil, err
		}
	}
}

// joinRepeats leaves each key of a mapping there once. etcd takes a file that repeats
// keys, such as its sample with lines added, and the library would not. keys counts the file's keys.
func joinRepeats(node *yaml.Node, keys *int) error {
	if node.Kind == yaml.MappingNode {
		if *keys += len(node.Content) / 2; *keys > maxKeys {
			return fmt.Errorf("the file has more than %d keys", maxKeys)
		}
		var kept []*yaml.Node
		valueAt := map[string]int{}
		for pair := range slices.Chunk(node.Content, 2) {
			key, value := pair[0], pair[1]
			switch i, repeated := valueAt[key.Value]; {
			case !repeated:
				kept = append(kept, pair...)
				valueAt[key.Value] = len(kept) - 1
			case isBlank(value), sameNode(kept[i], value):
			case isBlank(kept[i]):
				kept[i] = value
			case kept[i].Kind == yaml.MappingNode && value.Kind == yaml.MappingNode:
				both := *kept[i] // an alias may refer to the first alone
				both.Content = append(both.Content, value.Content...)
				kept[i] = &both
			default:
				return fmt.Errorf("lines %d and %d give different values for %.80q; keep one of them", kept[i].Line, value.Line, key.Value)
			}
		}
		node.Content = kept
	}
	for _, child := range node.Content {
		if err := joinRepeats(child, keys); err != nil {
			return err
		}
	}
	return nil
}

func isBlank(node *yaml.Node) bool {
	return node.Kind == yaml.ScalarNode && (node.Value == "" || node.ShortTag() == nullTag)
}

func sameNode(a, b *yaml.Node) bool {
	return a.Kind == b.Kind && a.Value == b.Value && a.Alias == b.Alias && slices.EqualFunc(a.Content, b.Content, sameNode)
}

// An entry is a key of a mapping. Its value is not yet decoded, so that it can be
// read as text, and YAML's guesses at types ("name: y", "name: 1.10") never apply.
type entry struct {
	key   string
	value yaml.Node
}

// entries has the library decode a mapping, with its aliases and merges. The result is in the file's order.
func entries(mapping *yaml.Node) ([]entry, error) {
	var values map[string]yaml.Node
	if err := mapping.Decode(&values); err != nil {
		return nil, err
	}
	var all []entry
	for _, key := range slices.Sorted(maps.Keys(values)) {
		all = append(all, entry{strings.TrimSpace(key), values[key]})
	}
	slices.SortStableFunc(all, func(a, b entry) int {
		return cmp.Or(cmp.Compare(a.value.Line, b.value.Line), cmp.Compare(a.value.Column, b.value.Column))
	})
	return all, nil
}

// isMismatch reports whether a value has another shape than it was decoded into.
// The library's text for that quotes the value, which may be a secret.
func isMismatch(err error) bool { return errors.As(err, new(*yaml.TypeError)) }

const (
	noBreakSpace = "\u00a0"
	noBreakHint  = "; replace the file's non-breaking spaces (U+00A0) with plain ones"
)

var slashComment = regexp.MustCompile(`(^|\s)//`)

// syntaxHint names the usual cause behind an error of the YAML parser.
func syntaxHint(err error, contents []byte) string {
	switch {
	case strings.Contains(err.Error(), "UTF-8"), strings.Contains(err.Error(), "control characters"):
		return "; save the file as UTF-8 text"
	case bytes.Contains(contents, []byte("```")):
		return "; remove the ``` lines that were copied with the text"
	case slashComment.Match(contents):
		return "; start comments with #, not //"
	case bytes.Contains(contents, []byte("\n\t")):
		return "; indent with spaces, not tabs"
	case bytes.Contains(contents, []byte(noBreakSpace)):
		return noBreakHint
	case bytes.Contains(contents, []byte(": *")):
		return `; put "*" in quotes`
	}
	return ""
}
