package pebble

import (
	"os"
	"slices"
	"strings"
)

// created reports whether a directory holds a database. A crash in the first Open leaves
// other files, but neither a table nor the marker that names the manifest.
func created(entries []os.DirEntry) bool {
	return slices.ContainsFunc(entries, func(entry os.DirEntry) bool {
		return strings.HasPrefix(entry.Name(), "marker.manifest.") || strings.HasSuffix(entry.Name(), ".sst")
	})
}
