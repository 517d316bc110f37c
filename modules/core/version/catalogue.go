package version

import (
	"errors"
	"fmt"
	"slices"
)

// ErrUnknownRelease means that a version names no release in a catalogue's
// window.
var ErrUnknownRelease = errors.New("no such release")

// Feature names a behaviour that some releases have.
type Feature string

// Release is a row of a catalogue. A shipped row never changes.
type Release struct {
	// Version is what the cluster version and the storage version read.
	Version Version
	// Reports is the version that a binary of this release gives to clients.
	Reports Version
	// Adds and Removes are the differences from the row before. A feature that
	// was removed may be added again.
	Adds, Removes []Feature
	// Open marks a last row that has not shipped, so its formats may still change.
	Open bool
}

// Catalogue is an append-only list of releases, of which a binary serves a
// window. It is immutable, and so are the slices that it returns.
type Catalogue struct {
	rows []Release
	// oldest indexes the window's first row. The rows below it still define
	// their features.
	oldest int
}

// NewCatalogue checks rows, oldest first, and returns a catalogue whose window
// holds them all.
func NewCatalogue(rows ...Release) (Catalogue, error) {
	if len(rows) == 0 {
		return Catalogue{}, errors.New("a catalogue needs a release")
	}
	var previous Version
	on := map[Feature]bool{}
	for i, row := range rows {
		if row.Open && i < len(rows)-1 {
			return Catalogue{}, fmt.Errorf("release %s is open, and is not the last", row.Version)
		}
		if !previous.Less(row.Version) {
			return Catalogue{}, fmt.Errorf("release %q does not follow %q", row.Version, previous)
		}
		previous = row.Version
		for _, f := range row.Removes {
			if !on[f] {
				return Catalogue{}, fmt.Errorf("release %s removes %s, which the release before lacks", row.Version, f)
			}
			on[f] = false
		}
		for _, f := range row.Adds {
			if on[f] || slices.Contains(row.Removes, f) {
				return Catalogue{}, fmt.Errorf("release %s adds %s, which the release before has", row.Version, f)
			}
			on[f] = true
		}
	}
	return Catalogue{rows: slices.Clone(rows)}, nil
}

// Window returns the catalogue of a binary that serves r, whose ends must be
// releases in c's window. The result knows nothing of later releases.
func (c Catalogue) Window(r Range) (Catalogue, error) {
	first, last := c.find(r.Oldest), c.find(r.Newest)
	if first < c.oldest || last < first {
		return Catalogue{}, fmt.Errorf("%w: %s is not a window within %s", ErrUnknownRelease, r, c.Range())
	}
	return Catalogue{rows: c.rows[: last+1 : last+1], oldest: first}, nil
}

func (c Catalogue) find(v Version) int {
	return slices.IndexFunc(c.rows, func(row Release) bool { return row.Version == v })
}

// Releases returns the rows in the window, oldest first.
func (c Catalogue) Releases() []Release { return c.rows[c.oldest:] }

// Base returns the first release of all, which may lie below the window.
func (c Catalogue) Base() Version { return c.rows[0].Version }

// Newest returns the last row.
func (c Catalogue) Newest() Release { return c.rows[len(c.rows)-1] }

// Range returns the window.
func (c Catalogue) Range() Range {
	return Range{Oldest: c.rows[c.oldest].Version, Newest: c.Newest().Version}
}

// Has reports whether v is a release in the window.
func (c Catalogue) Has(v Version) bool { return c.find(v) >= c.oldest }

// Resolve finds the release in the window that an operator means. "3.7" is the
// newest 3.7 row, and "3.7.4" the newest 3.7 row that is not above it. The
// error is [ErrFormat] or [ErrUnknownRelease].
func (c Catalogue) Resolve(text string) (Version, error) {
	typed, err := Parse(text)
	if err != nil {
		return Version{}, err
	}
	for _, row := range slices.Backward(c.Releases()) {
		v := row.Version
		if v.Series() == typed.Series() && (omitsPatch(text) || v.patch <= typed.patch) {
			return v, nil
		}
	}
	return Version{}, fmt.Errorf("%w as %s: this binary knows %s", ErrUnknownRelease, text, c.Range())
}

// Name writes a release as an operator should type it. That is "3.6" if the
// series has one row and a later series follows, so that it can never get
// another. Any other release, known or not, has three numbers.
func (c Catalogue) Name(v Version) string {
	i := c.find(v)
	if v.patch == 0 && i >= 0 && i+1 < len(c.rows) && c.rows[i+1].Version.Series() != v.Series() {
		return v.Series()
	}
	return v.String()
}

// Enabled reports whether f is on at a version. A cluster that has no version
// yet has the features of the first release.
func (c Catalogue) Enabled(at Version, f Feature) bool {
	for i, row := range slices.Backward(c.rows) {
		switch {
		case i > 0 && at.Less(row.Version):
		case slices.Contains(row.Removes, f):
			return false
		case slices.Contains(row.Adds, f):
			return true
		}
	}
	return false
}

// Since returns the release that first added f, if the catalogue reaches that far.
func (c Catalogue) Since(f Feature) (Version, bool) {
	for _, row := range c.rows {
		if slices.Contains(row.Adds, f) {
			return row.Version, true
		}
	}
	return Version{}, false
}

// RemovedIn returns the release that first removed f, if any has.
func (c Catalogue) RemovedIn(f Feature) (Version, bool) {
	for _, row := range c.rows {
		if slices.Contains(row.Removes, f) {
			return row.Version, true
		}
	}
	return Version{}, false
}

// Changes returns the features that a move between two versions, up or down,
// turns on and off.
func (c Catalogue) Changes(from, to Version) (enabled, disabled []Feature) {
	for _, row := range c.rows {
		for _, f := range row.Adds {
			if first, _ := c.Since(f); first != row.Version {
				continue
			}
			switch before, after := c.Enabled(from, f), c.Enabled(to, f); {
			case after && !before:
				enabled = append(enabled, f)
			case before && !after:
				disabled = append(disabled, f)
			}
		}
	}
	return enabled, disabled
}
