package config

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/rungkv/rung/modules/server/internal/base/limit"
)

// maxFileSize bounds the file, and also what its aliases may expand to.
const maxFileSize = 1 << 20

// fileSections are the keys that hold further keys. Nothing nests more deeply.
var fileSections = []string{
	"client-transport-security", "peer-transport-security", "socket-options",
	"discovery-config", "discovery-config.client", "discovery-config.client.secure", "discovery-config.client.auth",
}

// fileReader turns the keys of a configuration file into assignments.
type fileReader struct {
	*loader
	path        string
	budget      int // bytes of values that may still be read
	assignments []assignment
	unknown     int
}

func (l *loader) readFile(path string) []assignment {
	contents, err := limit.ReadFile(path, maxFileSize)
	if err != nil {
		l.fail("cannot read the configuration file: %w", err)
		return nil
	}
	return l.parseFile(path, contents)
}

func (l *loader) parseFile(path string, contents []byte) []assignment {
	root, err := parseDocument(contents)
	if err != nil {
		l.fail("%s: %w", path, err)
		return nil
	}
	if root == nil {
		// An empty file is refused, because it more likely comes from a failed write than from
		// a wish for a new member without TLS.
		l.fail("%s holds no settings; fill it in, or start without --config-file", path)
		return nil
	}
	reader := fileReader{loader: l, path: path, budget: 2 * maxFileSize}
	reader.readSection(root, path, "")
	return reader.assignments
}

func (r *fileReader) readSection(section *yaml.Node, origin, prefix string) {
	const maxFailures = 20
	all, err := entries(section)
	if isMismatch(err) {
		err = errors.New("it must hold `name: value` lines")
	}
	if err != nil {
		r.fail("%s: %w", origin, err)
	}
	for _, e := range all {
		if len(r.failures) >= maxFailures || r.budget < 0 {
			return
		}
		place, name := fmt.Sprintf("%s:%d", r.path, e.value.Line), prefix+e.key
		s, known := r.spellings[name]
		switch {
		case slices.Contains(fileSections, name):
			r.readSection(&e.value, place+": "+name, name+".")
		case !known:
			r.unknownKey(place, e.key, prefix)
			r.searchUnknown(&e.value, name, 0)
		case e.key == "config-file" || e.key == "version" || e.key == "check-config":
			r.fail("%s: %s works only on the command line", place, e.key)
		default:
			r.readValue(s, &e.value, place+": "+name)
		}
	}
}

// unknownKey only warns, since etcd ignores such a key. But one that is nearly a
// setting on which security or the data's place depends is a slip that must not pass.
func (r *fileReader) unknownKey(place, key, prefix string) {
	const maxWarnings = 100
	meant, hint := r.meantKey(key, prefix)
	if s := r.spellings[meant]; slices.Contains(fileSections[:2], meant) || s != nil && s.protective {
		r.fail("%s: unknown key %.80q%s", place, prefix+key, hint)
	} else if r.unknown++; r.unknown <= maxWarnings {
		r.warn("%s: unknown key %.80q is ignored%s", place, prefix+key, hint)
	}
}

// meantKey returns the spelling that an unknown key most likely stands for, if any.
func (r *fileReader) meantKey(key, prefix string) (meant, hint string) {
	names := r.spellingsUnder(prefix)
	if prefix == "" {
		if _, ok := r.spellings[peerSection+key]; ok {
			return peerSection + key, " (indent it under client-transport-security or peer-transport-security)"
		}
		names = append(names, fileSections...)
	} else if s, ok := r.spellings[key]; ok && !slices.ContainsFunc(s.aliases, inTLSSection) {
		return key, " (it belongs at the top level; remove its indentation)"
	}
	if near := nearest(key, names); near != "" {
		meant = prefix + near
	}
	return meant, suggest(key, names, "")
}

func inTLSSection(spelling string) bool {
	return strings.HasPrefix(spelling, clientSection) || strings.HasPrefix(spelling, peerSection)
}

// searchUnknown looks for protective settings beneath a key that is ignored. They
// are in order if the file sets them elsewhere, as it does by merging an anchor.
func (r *fileReader) searchUnknown(node *yaml.Node, under string, depth int) {
	const maxDepth = 4
	if depth == maxDepth || node.Kind != yaml.MappingNode {
		return
	}
	all, _ := entries(node) // what cannot be decoded holds no setting
	for _, e := range all {
		var meant []*setting
		for _, prefix := range []string{"", clientSection, peerSection} {
			if s := r.spellings[prefix+e.key]; s != nil && s.protective {
				meant = append(meant, s)
			}
		}
		var text string
		if len(meant) > 0 && (e.value.Decode(&text) != nil || !isOff(text)) {
			r.require(meant, "%s:%d: %s would be ignored, because it is under the unknown key %.80q; move it or remove it", r.path, e.value.Line, e.key, under)
		}
		r.searchUnknown(&e.value, under, depth+1)
	}
}

func (r *fileReader) readValue(s *setting, node *yaml.Node, origin string) {
	isList := s.value.isList || s.foreign != nil
	items, err := listItems(node, isList)
	for _, item := range items {
		r.budget -= len(item) + 1
	}
	switch {
	case isMismatch(err) && isList:
		r.fail("%s: the value nests too deeply; a list holds plain values", origin)
	case isMismatch(err):
		r.fail("%s: expected one value, not a list or further keys", origin)
	case err != nil:
		r.fail("%s: %w", origin, err)
	case r.budget < 0:
		r.fail("%s: the file's aliases expand to too much text", origin)
	default:
		text := strings.TrimSpace(strings.Join(items, ","))
		if !isList && strings.Contains(text, "\n") {
			r.fail("%s: expected one line", origin)
		} else if text != "" {
			r.assignments = append(r.assignments, assignment{setting: s, text: text, origin: origin, inFile: true})
		}
	}
}

// listItems returns a value as the parts that a flag would join with commas. A
// mapping, which suits initial-cluster and feature-gates, gives NAME=VALUE pairs.
func listItems(node *yaml.Node, isList bool) (items []string, err error) {
	var text string
	if err := node.Decode(&text); !isList || !isMismatch(err) {
		return []string{text}, err
	}
	if err := node.Decode(&items); !isMismatch(err) {
		return items, err
	}
	pairs, err := entries(node)
	size := 0
	for _, pair := range pairs {
		text = ""
		if err := pair.value.Decode(&text); err != nil {
			return nil, err
		}
		// Aliases can repeat a long value many times. The list is cut short at a size that the
		// caller refuses anyway.
		if size += len(text); size > 4*maxFileSize {
			break
		}
		items = append(items, pair.key+"="+strings.TrimSpace(text))
	}
	return items, err
}
