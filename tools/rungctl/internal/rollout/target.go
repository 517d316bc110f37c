package rollout

import (
	"fmt"

	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/admin"
	"github.com/rungkv/rung/tools/rungctl/internal/display"
)

// Target is a release as the operator named it: exactly, as in "3.7.0", or as
// the newest of a series, as in "3.7".
type Target struct {
	version version.Version
	series  bool
}

// ParseTarget reads a target. It accepts releases that are later than this
// build knows.
func ParseTarget(text string) (Target, error) {
	v, err := version.Parse(text)
	if err != nil || (text != v.String() && text != v.Series()) {
		return Target{}, fmt.Errorf("a release is written like 3.6 or 3.7.100, not %q", text)
	}
	t := Target{version: v, series: text == v.Series()}
	if known := admin.Releases(); !t.series && !known.Has(v) && v.Less(known.Newest().Version) {
		var names []string
		for _, row := range known.Releases() {
			names = append(names, row.Version.String())
		}
		return Target{}, fmt.Errorf("%s is not one of the releases %v", text, names)
	}
	return t, nil
}

// String gives the target as it was typed.
func (t Target) String() string {
	if t.series {
		return t.version.Series()
	}
	return t.version.String()
}

// resolve returns the release that the target stands for. For a series, that is
// the newest which this build knows or a member runs.
func (t Target) resolve(s state) version.Version {
	if !t.series {
		return t.version
	}
	newest := t.version
	if known, err := admin.Releases().Resolve(t.String()); err == nil {
		newest = known
	}
	for _, m := range s.Members {
		if t.includes(m.BinaryVersion) && newest.Less(m.BinaryVersion) {
			newest = m.BinaryVersion
		}
	}
	return newest
}

// includes reports whether the target is a series, and v one of its releases.
func (t Target) includes(v version.Version) bool { return t.series && v.Series() == t.version.Series() }

// spell writes a release for the operator's command. After an exact target it
// has three numbers. Otherwise it has them only where two would be ambiguous.
func (t Target) spell(v version.Version) string {
	if !t.series && !t.version.IsZero() {
		return v.String()
	}
	return display.Release(v)
}
