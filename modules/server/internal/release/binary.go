package release

import (
	"fmt"
	"runtime/debug"
	"slices"

	"github.com/rungkv/rung/modules/core/version"
)

// The linker sets these with -X.
var (
	stamp  string // the binary's release; empty for the newest
	oldest string // the oldest cluster version that it serves; empty for the first
	commit string // the commit that it was built from
)

var (
	all     = must(version.NewCatalogue(rows...))
	running = must(window(all, oldest, stamp))
)

// must stops a binary that was built wrongly before it does anything.
func must(c version.Catalogue, err error) version.Catalogue {
	if err != nil {
		panic(fmt.Sprintf("this binary's release catalogue or link-time stamp is wrong: %v", err))
	}
	return c
}

func window(c version.Catalogue, oldest, newest string) (_ version.Catalogue, err error) {
	r := c.Range()
	if oldest != "" {
		if r.Oldest, err = c.Resolve(oldest); err != nil {
			return c, err
		}
	}
	if newest != "" {
		if r.Newest, err = c.Resolve(newest); err != nil {
			return c, err
		}
	}
	return c.Window(r)
}

// All returns every release in the source, whatever the stamp. It is for
// declarations and tests; behaviour follows [Catalogue].
func All() version.Catalogue { return all }

// Catalogue returns the running binary's catalogue, which ends at its release.
func Catalogue() version.Catalogue { return running }

// Version returns the running binary's release, such as 3.5.0.
func Version() version.Version { return running.Newest().Version }

// Reported returns the version that it gives to clients, such as 3.5.13.
func Reported() version.Version { return running.Newest().Reports }

// Has reports whether the running binary's own release has a feature.
func Has(f version.Feature) bool { return running.Enabled(Version(), f) }

// FollowsCluster reports whether the cluster version, and not the binary's
// release, turns a feature on and off.
func FollowsCluster(f version.Feature) bool { return !slices.Contains(binaryFeatures, f) }

// Commit returns the commit that the binary was built from, or "unknown".
func Commit() string {
	if commit != "" {
		return commit
	}
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, setting := range info.Settings {
			if setting.Key == "vcs.revision" {
				return setting.Value
			}
		}
	}
	return "unknown"
}
