package mvcc

import (
	"bytes"
	"crypto/sha256"
	"slices"
)

// Span is the set of keys from Start up to, but not including, End. A nil End
// is above every key.
type Span struct{ Start, End []byte }

// NewSpan interprets a request's key and range end as etcd does: no end means
// the one key, and a single zero byte means every key from there on.
func NewSpan(key, rangeEnd []byte) Span {
	switch {
	case len(rangeEnd) == 0:
		return Span{key, KeyAfter(key)}
	case len(rangeEnd) == 1 && rangeEnd[0] == 0:
		return Span{Start: key}
	}
	return Span{key, rangeEnd}
}

// Contains reports whether key is in the span.
func (s Span) Contains(key []byte) bool {
	return bytes.Compare(s.Start, key) <= 0 && s.EndsAfter(key)
}

// EndsAfter reports whether key is below the span's end.
func (s Span) EndsAfter(key []byte) bool { return s.End == nil || bytes.Compare(key, s.End) < 0 }

// Empty reports whether no key can be in the span.
func (s Span) Empty() bool { return !s.EndsAfter(s.Start) }

// Single reports whether Start is the only key that can be in the span.
func (s Span) Single() bool {
	n := len(s.Start)
	return len(s.End) == n+1 && s.End[n] == 0 && bytes.HasPrefix(s.End, s.Start)
}

func (s Span) covers(o Span) bool {
	return bytes.Compare(s.Start, o.Start) <= 0 &&
		(s.End == nil || o.End != nil && bytes.Compare(o.End, s.End) <= 0)
}

func (s Span) intersect(o Span) Span {
	if bytes.Compare(o.Start, s.Start) > 0 {
		s.Start = o.Start
	}
	if o.End != nil && s.EndsAfter(o.End) {
		s.End = o.End
	}
	return s
}

// KeyAfter returns the least key that is greater than key.
func KeyAfter(key []byte) []byte { return append(slices.Clip(key), 0) }

// stemSize is the length of the longest key that the index holds whole.
const stemSize = 2048

func isLong(key []byte) bool { return len(key) > stemSize }

// stem returns the part of a key by which the index is ordered.
func stem(key []byte) []byte {
	n := min(len(key), stemSize)
	return key[:n:n]
}

// indexKey returns the name of key's row in Keys.
func indexKey(key []byte) []byte {
	if !isLong(key) {
		return key
	}
	sum := sha256.Sum256(key)
	return append(stem(key), sum[:]...)
}

// stemEnd returns an index key above those of all the keys with key's stem.
func stemEnd(key []byte) []byte {
	return append(stem(key), bytes.Repeat([]byte{0xff}, sha256.Size+1)...)
}

// indexBounds returns the part of Keys that holds the span. Where a bound is
// long, that includes all the keys which share its stem.
func (s Span) indexBounds() (lower, upper []byte) {
	if len(s.Start) > 0 {
		lower = stem(s.Start)
	}
	if isLong(s.End) {
		return lower, stemEnd(s.End)
	}
	return lower, s.End
}
