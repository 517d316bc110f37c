package past

import (
	"bytes"

	"github.com/rungkv/rung/modules/server/admin"
	"github.com/rungkv/rung/modules/server/internal/state/mvcc"
)

// selects returns the test of whether a key is in a selection.
func selects(s admin.Selection) func(key []byte) bool {
	return func(key []byte) bool {
		path, found := bytes.CutPrefix(key, s.Prefix)
		return found && (s.Namespace == "" || string(namespaceOf(path)) == s.Namespace)
	}
}

// namespaceOf returns the namespace to which a path below kube-apiserver's prefix belongs, or nil.
// No name has a slash, so the number of parts tells an object in a namespace from one in none.
func namespaceOf(path []byte) []byte {
	parts := bytes.SplitN(path, []byte("/"), 5)
	if string(parts[0]) == "namespaces" && len(parts) == 2 {
		return parts[1]
	}
	// A group has a dot, and a resource has none. Services and Endpoints share a folder.
	if bytes.ContainsRune(parts[0], '.') || string(parts[0]) == "services" {
		parts = parts[1:]
	}
	if len(parts) != 3 {
		return nil
	}
	return parts[1]
}

// spanOf returns the keys that have a request's prefix and lie within its bounds.
func spanOf(r admin.KeysRequest) mvcc.Span {
	span := mvcc.Span{Start: r.Prefix, End: prefixEnd(r.Prefix)}
	if bytes.Compare(r.From, span.Start) > 0 {
		span.Start = r.From
	}
	if len(r.Until) > 0 && span.EndsAfter(r.Until) {
		span.End = r.Until
	}
	return span
}

// prefixEnd returns nil if no key is above all those with the prefix.
func prefixEnd(prefix []byte) []byte {
	for i := len(prefix) - 1; i >= 0; i-- {
		if prefix[i] < 0xff {
			return append(bytes.Clone(prefix[:i]), prefix[i]+1)
		}
	}
	return nil
}
