package version

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/coreos/go-semver/semver"
)

// ErrFormat means that a text is not a version.
var ErrFormat = errors.New("a version is written like 3.6 or 3.6.0")

// Version is a release number. Versions can be compared with ==. The zero
// value means "no version", and is below every other.
type Version struct {
	major, minor, patch int64
}

// Parse reads "3.6.0", or "3.6" for the same. Use [Catalogue.Resolve] for what
// an operator typed.
func Parse(text string) (Version, error) {
	full := text
	if omitsPatch(text) {
		full += ".0"
	}
	parsed, err := semver.NewVersion(full)
	if err != nil || strings.ContainsAny(text, "+-") {
		return Version{}, fmt.Errorf("%q: %w", text, ErrFormat)
	}
	v := Version{parsed.Major, parsed.Minor, parsed.Patch}
	if v.IsZero() {
		return Version{}, fmt.Errorf("%q: %w", text, ErrFormat)
	}
	return v, nil
}

func omitsPatch(text string) bool { return strings.Count(text, ".") == 1 }

// MustParse is [Parse] for constants. It panics on an error.
func MustParse(text string) Version {
	v, err := Parse(text)
	if err != nil {
		panic(err)
	}
	return v
}

// IsZero reports whether v is the zero value.
func (v Version) IsZero() bool { return v == Version{} }

// Compare returns -1, 0 or 1 as v is below, equal to or above other.
func (v Version) Compare(other Version) int {
	return cmp.Or(cmp.Compare(v.major, other.major), cmp.Compare(v.minor, other.minor), cmp.Compare(v.patch, other.patch))
}

// Less reports whether v is below other.
func (v Version) Less(other Version) bool { return v.Compare(other) < 0 }

// String gives "3.6.0", or "" for the zero value.
func (v Version) String() string {
	if v.IsZero() {
		return ""
	}
	return semver.Version{Major: v.major, Minor: v.minor, Patch: v.patch}.String()
}

// Series gives "3.6", or "" for the zero value. A series may hold several
// releases, so use [Catalogue.Name] in anything that an operator might type.
func (v Version) Series() string {
	if v.IsZero() {
		return ""
	}
	return fmt.Sprintf("%d.%d", v.major, v.minor)
}

// MarshalText writes what String gives.
func (v Version) MarshalText() ([]byte, error) { return []byte(v.String()), nil }

// UnmarshalText reads what MarshalText wrote.
func (v *Version) UnmarshalText(text []byte) (err error) {
	*v = Version{}
	if len(text) > 0 {
		*v, err = Parse(string(text))
	}
	return err
}

// Range is the cluster versions that a binary can serve, both ends included.
// Newest is the binary's own release. The zero value means unknown.
type Range struct {
	Oldest Version `json:"oldest"`
	Newest Version `json:"newest"`
}

// IsZero reports whether r is unknown.
func (r Range) IsZero() bool { return r == Range{} }

// Valid reports whether r holds at least one version.
func (r Range) Valid() bool { return r.Contains(r.Oldest) }

// Contains reports whether v lies in r.
func (r Range) Contains(v Version) bool {
	return !v.IsZero() && !v.Less(r.Oldest) && !r.Newest.Less(v)
}

// Overlaps reports whether some version lies in both ranges.
func (r Range) Overlaps(other Range) bool {
	return r.Contains(other.Oldest) || other.Contains(r.Oldest)
}

// String gives "3.4.0 to 3.7.0".
func (r Range) String() string {
	switch {
	case r.IsZero():
		return "unknown"
	case r.Oldest == r.Newest:
		return r.Newest.String()
	default:
		return r.Oldest.String() + " to " + r.Newest.String()
	}
}
