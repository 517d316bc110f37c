package mvcc

import (
	"bytes"
	"cmp"
	"context"
	"slices"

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
		return s.scanStored(ctx, c, prefix, within)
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

// scanStored is scanStem for a stem that is not cached.
func (s *scanner) scanStored(ctx context.Context, c backend.Cursor, prefix []byte, within suffixSpan) (ok bool, err error) {
	few := lowestSiblings{within: within}
	if ok, err = s.readSiblings(ctx, c, prefix, &few, minCachedSiblings); err != nil {
		return false, err
	}
	if !few.partial && len(few.siblings) < minCachedSiblings {
		return ok, s.addStored(ctx, prefix, few.sorted())
	}
	for {
		found := lowestSiblings{within: within}
		if err := s.cacheSiblings(ctx, prefix, &found); err != nil {
			return false, err
		}
		if err := s.addStored(ctx, prefix, found.sorted()); err != nil || s.stopped {
			return false, err
		}
		if !found.cut {
			return c.Seek(stemEnd(prefix)), nil
		}
		within.start = found.within.end
	}
}

func (s *scanner) addStored(ctx context.Context, prefix []byte, siblings []storedSibling) (err error) {
	key := slices.Clone(prefix)
	for i := 0; i < len(siblings) && err == nil && !s.stopped; i++ {
		key = append(key[:stemSize], siblings[i].suffix...)
		err = s.add(ctx, key, siblings[i].head)
	}
	return err
}

// cacheSiblings reads all the long keys with one stem, and offers them to the
// cache. Its own cursor tells it whether a failure has cut them short.
func (s *scanner) cacheSiblings(ctx context.Context, prefix []byte, found *lowestSiblings) (err error) {
	var entry *stemEntry
	if len(s.longKeys) == 0 {
		entry = s.cache.stems.reserve(prefix, s.Revision)
	}
	c := s.src.Cursor(tables.Keys, KeyAfter(prefix), stemEnd(prefix))
	if c.Next() {
		_, err = s.readSiblings(ctx, c, prefix, found, allKeys)
	}
	all := found.siblings
	if closeCursor(c, &err); err != nil || found.partial {
		all = nil
	}
	s.cache.stems.fill(entry, all)
	return err
}

// readSiblings reads up to limit long keys with one stem from c, which is on the
// first, and reports whether c has a row after them.
func (s *scanner) readSiblings(ctx context.Context, c backend.Cursor, prefix []byte, found *lowestSiblings, limit int64) (ok bool, err error) {
	for ok = true; ok && bytes.HasPrefix(c.Key(), prefix) && limit > 0; ok, limit = c.Next(), limit-1 {
		h := new(head)
		if !h.parse(c.Value()) {
			return false, malformedHead(c.Key())
		}
		stored, err := s.past.row(h.at)
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return false, err
		}
		suffix, cut := bytes.CutPrefix(stored.key, prefix)
		if !cut {
			return false, malformedHead(c.Key())
		}
		found.add(suffix, h)
	}
	return ok, nil
}
