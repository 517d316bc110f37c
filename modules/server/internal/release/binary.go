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

var all = must(version.NewCatalogue(rows...))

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
// declarations and tests; behaviour follows a [Binary].
func All() version.Catalogue { return all }

// Name writes a release as an operator should type it: "3.6", but "3.7.0".
func Name(v version.Version) string { return all.Name(v) }

// Binary is the release that a server or an offline command runs as. The entry
// point gets one from [Stamped] and passes it down, so that one process can hold
// several releases.
type Binary struct {
	catalogue version.Catalogue
	commit    string
}

// Stamped returns the release that the linker chose: without a stamp, the newest.
func Stamped() Binary {
	return Binary{catalogue: must(window(all, oldest, stamp)), commit: builtFrom()}
}

// As returns the same binary running as one of its releases.
func (b Binary) As(v version.Version) (Binary, error) {
	if !b.catalogue.Has(v) {
		return b, fmt.Errorf("this binary cannot run as release %s: it has the releases %s", v, b.Range())
	}
	var err error
	b.catalogue, err = b.catalogue.Window(version.Range{Oldest: b.Range().Oldest, Newest: v})
	return b, err
}

// Catalogue returns the binary's catalogue, which ends at its release.
func (b Binary) Catalogue() version.Catalogue { return b.catalogue }

// Range returns the cluster versions that the binary serves.
func (b Binary) Range() version.Range { return b.catalogue.Range() }

// Version returns the binary's release, such as 3.5.0.
func (b Binary) Version() version.Version { return b.catalogue.Newest().Version }

// Reported returns the version that it gives to clients, such as 3.5.13.
func (b Binary) Reported() version.Version { return b.catalogue.Newest().Reports }

// Has reports whether the binary's own release has a feature.
func (b Binary) Has(f version.Feature) bool { return b.catalogue.Enabled(b.Version(), f) }

// Commit returns the commit that the binary was built from, or "unknown".
func (b Binary) Commit() string { return b.commit }

// FollowsCluster reports whether the cluster version, and not the binary's
// release, turns a feature on and off.
func FollowsCluster(f version.Feature) bool { return !slices.Contains(binaryFeatures, f) }

func builtFrom() string {
	if commit != "" {
		return commit
	}
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, setting := range info.Settings {
			if setting.Key == "vcs.revision" {
				return setting.Value
			}
		}
		if info.Main.Sum != "" { // "go install" knows only the module's version
			return info.Main.Version
		}
	}
	return "unknown"
}
