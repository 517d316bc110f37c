package mvcc

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/tidwall/btree"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/server/internal/format/tables"
)

// scanStem scans the long keys that share the stem of c's row. It moves c past
// them, and reports whether there is a row there.
func (s *scanner) scanStem(ctx context.Context, c backend.Cursor, span Span) (ok bool, err error) {
	prefix := slices.Clip(bytes.Clone(stem(c.Key())))
	within := suffixesIn(span, prefix)
	sorted := s.cachedSiblings(prefix, s.revision)
	if sorted == nil {
		siblings, ok, err := s.readSiblings(ctx, c, prefix, within, minCachedSiblings)
		if err == nil && len(siblings) == minCachedSiblings {
			if siblings, err = s.cacheSiblings(ctx, prefix, within); err == nil {
				ok = c.Seek(stemEnd(prefix))
			}
		}
		if err != nil {
			return false, err
		}
		return ok, s.addStored(ctx, prefix, siblings, within)
	}
	if err := s.addCached(ctx, prefix, sorted, within); err != nil || s.stopped {
		return false, err
	}
	return c.Seek(stemEnd(prefix)), nil
}

// suffixSpan is a span's part of one stem, without the stem.
type suffixSpan struct {
	start, end string
	endless    bool
}

// suffixesIn cuts span to a stem that is within its index bounds.
func suffixesIn(span Span, prefix []byte) (within suffixSpan) {
	if start, cut := bytes.CutPrefix(span.Start, prefix); cut {
		within.start = string(start)
	}
	end, cut := bytes.CutPrefix(span.End, prefix)
	within.end, within.endless = string(end), !cut
	return within
}

func (s suffixSpan) contains(suffix string) bool {
	return suffix >= s.start && (s.endless || suffix < s.end)
}

// addCached reads a head only if it is needed for more than the key's existence.
func (s *scanner) addCached(ctx context.Context, prefix []byte, sorted *btree.BTreeG[sibling], within suffixSpan) (err error) {
	key := slices.Clone(prefix)
	sorted.Ascend(sibling{suffix: within.start}, func(sib sibling) bool {
		if !within.endless && sib.suffix >= within.end {
			return false
		}
		if sib.changed <= s.revision && (s.visit == nil || !sib.live) {
			s.found += oneIf(sib.live)
			return true
		}
		key = append(key[:stemSize], sib.suffix...)
		var h *head
		if h, err = s.head(key); err == nil {
			err = s.add(ctx, key, h)
		}
		return err == nil && !s.stopped
	})
	return err
}

// storedSibling is a long key as it was read from Keys and History.
type storedSibling struct {
	suffix string
	head   *head
}

func (s *scanner) addStored(ctx context.Context, prefix []byte, siblings []storedSibling, within suffixSpan) (err error) {
	siblings = slices.DeleteFunc(siblings, func(sib storedSibling) bool { return !within.contains(sib.suffix) })
	slices.SortFunc(siblings, func(a, b storedSibling) int { return strings.Compare(a.suffix, b.suffix) })
	key := slices.Clone(prefix)
	for i := 0; i < len(siblings) && err == nil && !s.stopped; i++ {
		key = append(key[:stemSize], siblings[i].suffix...)
		err = s.add(ctx, key, siblings[i].head)
	}
	return err
}

// cacheSiblings reads all the long keys with one stem, and offers them to the
// cache. Its own cursor tells it whether a failure has cut them short.
func (s *scanner) cacheSiblings(ctx context.Context, prefix []byte, within suffixSpan) (siblings []storedSibling, err error) {
	var entry *stemEntry
	if len(s.longKeys) == 0 {
		entry = s.cache.stems.reserve(prefix, s.Revision)
	}
	c := s.src.Cursor(tables.Keys, keyAfter(prefix), stemEnd(prefix))
	if c.Next() {
		siblings, _, err = s.readSiblings(ctx, c, prefix, within, allKeys)
	}
	if closeCursor(c, &err); err != nil {
		siblings = nil
	}
	s.cache.stems.fill(entry, siblings)
	return siblings, err
}

// readSiblings reads long keys with one stem from c, which is on the first, and
// reports whether c has a row after them. Once it holds more than the cache
// could, it leaves out those that are not within the span.
func (s *scanner) readSiblings(ctx context.Context, c backend.Cursor, prefix []byte, within suffixSpan, limit int64) (siblings []storedSibling, ok bool, err error) {
	size := 0
	for ok = true; ok && bytes.HasPrefix(c.Key(), prefix) && int64(len(siblings)) < limit; ok = c.Next() {
		h := new(head)
		if !h.parse(c.Value()) {
			return nil, false, malformedHead(c.Key())
		}
		stored, err := s.past.row(h.at)
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return nil, false, err
		}
		suffix, cut := bytes.CutPrefix(stored.key, prefix)
		if !cut {
			return nil, false, malformedHead(c.Key())
		}
		if size <= stemCacheBytes || within.contains(string(suffix)) {
			siblings = append(siblings, storedSibling{string(suffix), h})
			size += siblingCost(len(suffix))
		}
	}
	return siblings, ok, nil
}
