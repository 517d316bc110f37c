package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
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

// fileReader walks YAML's syntax tree and takes each value as it was written, so
// that YAML's guesses at types ("name: y", "name: 1.10") never apply.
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
		// More likely a failed write than a wish for a new member without TLS.
		l.fail("%s holds no settings; fill it in, or start without --config-file", path)
		return nil
	}
	reader := fileReader{loader: l, path: path, budget: 2 * maxFileSize}
	reader.readMapping(root, "")
	return reader.assignments
}

// parseDocument returns the file's one mapping, or nil if it has nothing.
func parseDocument(contents []byte) (*yaml.Node, error) {
	var root *yaml.Node
	for decoder := yaml.NewDecoder(bytes.NewReader(contents)); ; {
		var document yaml.Node
		err := decoder.Decode(&document)
		if errors.Is(err, io.EOF) {
			return root, nil
		}
		if err != nil {
			return nil, fmt.Errorf("%w%s", err, syntaxHint(err, contents))
		}
		switch node := document.Content[0]; {
		case isNull(node):
		case node.Kind != yaml.MappingNode && strings.Contains(node.Value, noBreakSpace):
			return nil, fmt.Errorf("line %d: expected lines of the form `name: value`%s", node.Line, noBreakHint)
		case node.Kind != yaml.MappingNode:
			return nil, fmt.Errorf("line %d: expected lines of the form `name: value`; a file of ETCD_NAME=value lines belongs in the environment", node.Line)
		case root != nil:
			return nil, fmt.Errorf("line %d: a second YAML document begins; remove the `---` before it", node.Line)
		default:
			root = node
		}
	}
}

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

func isNull(node *yaml.Node) bool { return node.Kind == yaml.ScalarNode && node.Tag == "!!null" }

func resolve(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

func (r *fileReader) readMapping(mapping *yaml.Node, prefix string) {
	const maxFailures = 20
	for pair := range slices.Chunk(mapping.Content, 2) {
		if len(r.failures) >= maxFailures || r.budget < 0 {
			return
		}
		key, node := strings.TrimSpace(pair[0].Value), resolve(pair[1])
		place := fmt.Sprintf("%s:%d", r.path, pair[0].Line)
		s, known := r.spellings[prefix+key]
		switch {
		case slices.Contains(fileSections, prefix+key):
			if node.Kind == yaml.MappingNode {
				r.readMapping(node, prefix+key+".")
			} else if !isNull(node) {
				r.fail("%s: %s must hold indented `name: value` lines", place, key)
			}
		case !known:
			r.unknownKey(place, key, prefix)
		case key == "config-file" || key == "version" || key == "check-config":
			r.fail("%s: %s works only on the command line", place, key)
		default:
			r.readValue(s, node, place+": "+prefix+key)
		}
	}
}

// unknownKey only warns, since etcd ignores such a key. But one that is nearly a
// setting on which security or the data's place depends is a slip that must not pass.
func (r *fileReader) unknownKey(place, key, prefix string) {
	const maxWarnings = 100
	meant, hint := r.meantKey(key, prefix)
	if s := r.spellings[meant]; slices.Contains(fileSections[:2], meant) || s != nil && (s.protective || slices.Contains(placesData, s.name)) {
		r.fail("%s: unknown key %.80q%s", place, prefix+key, hint)
	} else if r.unknown++; r.unknown <= maxWarnings {
		r.warn("%s: unknown key %.80q is ignored%s", place, prefix+key, hint)
	}
}

// placesData holds the settings without which a member would start on other data.
var placesData = []string{"data-dir", "wal-dir", "initial-cluster", "initial-cluster-state"}

// meantKey returns the spelling that an unknown key most likely stands for, if any.
func (r *fileReader) meantKey(key, prefix string) (meant, hint string) {
	names := r.spellingsUnder(prefix)
	if prefix == "" {
		if _, ok := r.spellings[peerSection+key]; ok {
			return peerSection + key, " (indent it under client-transport-security or peer-transport-security)"
		}
		names = append(names, fileSections...)
	} else if s, ok := r.spellings[key]; ok && !s.protective {
		return key, " (it belongs at the top level; remove its indentation)"
	}
	if near := nearest(key, names); near != "" {
		meant = prefix + near
	}
	return meant, suggest(key, names, "")
}

func (r *fileReader) readValue(s *setting, node *yaml.Node, origin string) {
	text, err := r.flatten(node, s.value.isList || s.foreign != nil)
	if err != nil {
		r.fail("%s: %w", origin, err)
	} else if text != "" {
		r.assignments = append(r.assignments, assignment{setting: s, text: text, origin: origin, inFile: true})
	}
}

// flatten returns a value as a flag would give it: a sequence as "a,b", and a
// mapping, which suits initial-cluster and feature-gates, as "a=1,b=2".
func (r *fileReader) flatten(node *yaml.Node, isList bool) (string, error) {
	if node.Kind == yaml.ScalarNode {
		text, err := r.scalar(node)
		if err == nil && !isList && strings.Contains(text, "\n") {
			err = errors.New("expected one line")
		}
		return text, err
	}
	if !isList {
		return "", errors.New("expected one value, not a list or further keys")
	}
	var joined strings.Builder
	for i, item := range node.Content {
		text, err := r.scalar(resolve(item))
		if err != nil {
			return "", err
		}
		if node.Kind == yaml.MappingNode && i%2 == 1 {
			joined.WriteByte('=')
		} else if i > 0 {
			joined.WriteByte(',')
		}
		joined.WriteString(text)
	}
	return joined.String(), nil
}

func (r *fileReader) scalar(node *yaml.Node) (string, error) {
	if r.budget -= len(node.Value) + 1; r.budget < 0 {
		return "", errors.New("the file's aliases expand to too much text")
	}
	if node.Kind != yaml.ScalarNode {
		return "", errors.New("the value nests too deeply; a list holds plain values")
	}
	if isNull(node) {
		return "", nil
	}
	return strings.TrimSpace(node.Value), nil
}
