package auth

import (
	"bytes"
	"slices"
)

// span is the keys in [start, end). A nil end is unbounded.
type span struct {
	start, end []byte
}

// spanOf reads etcd's way of writing a range: no end for one key, and a zero
// byte for every key from the first on.
func spanOf(key, rangeEnd []byte) span {
	switch {
	case len(rangeEnd) == 0:
		return span{key, append(slices.Clip(key), 0)}
	case unbounded(rangeEnd):
		return span{key, nil}
	default:
		return span{key, rangeEnd}
	}
}

func unbounded(rangeEnd []byte) bool { return len(rangeEnd) == 1 && rangeEnd[0] == 0 }

// keySet is a sorted list of spans that neither overlap nor touch.
type keySet []span

func newKeySet(spans []span) keySet {
	slices.SortFunc(spans, func(a, b span) int { return bytes.Compare(a.start, b.start) })
	var set keySet
	for _, next := range spans {
		if len(set) == 0 || !set[len(set)-1].reaches(next.start) {
			set = append(set, next)
			continue
		}
		if last := &set[len(set)-1]; next.end == nil || !last.reaches(next.end) {
			last.end = next.end
		}
	}
	return set
}

// reaches reports whether the span ends at or after key.
func (s span) reaches(key []byte) bool { return s.end == nil || bytes.Compare(s.end, key) >= 0 }

// covers reports whether the set holds key and the rest of the range.
func (set keySet) covers(key, rangeEnd []byte) bool {
	i, exact := slices.BinarySearchFunc(set, key, func(s span, key []byte) int { return bytes.Compare(s.start, key) })
	if !exact {
		i--
	}
	switch {
	case i < 0:
		return false
	case set[i].end == nil:
		return true
	default:
		return bytes.Compare(key, set[i].end) < 0 && !unbounded(rangeEnd) && set[i].reaches(rangeEnd)
	}
}
