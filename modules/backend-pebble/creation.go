package pebble

import (
	"slices"
	"strings"
)

// created reports whether the files of a directory are, or were, a database. A crash in
// the first Open can leave others, but Pebble writes its options and tables only once the
// marker that names the manifest is durable.
func created(names []string) bool {
	return slices.ContainsFunc(names, func(name string) bool {
		return strings.HasPrefix(name, "marker.manifest.") || strings.HasPrefix(name, "OPTIONS-") || strings.HasSuffix(name, ".sst")
	})
}
