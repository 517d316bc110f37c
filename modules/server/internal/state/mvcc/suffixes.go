package mvcc

import (
	"slices"
	"strings"
)

// lowestSiblings collects long keys with one stem, which come in the order of their
// hashes. Once it holds more than the cache could, it keeps only those within a
// span, and only the lowest of them. The rest take another pass.
type lowestSiblings struct {
	within   suffixSpan
	siblings []storedSibling
	bytes    int
	// partial says that siblings were left out, and cut that within now ends earlier.
	partial, cut bool
}

func (l *lowestSiblings) add(suffix []byte, h *head) {
	if l.partial && !l.within.contains(string(suffix)) {
		return
	}
	l.siblings, l.bytes = append(l.siblings, storedSibling{string(suffix), h}), l.bytes+siblingCost(len(suffix))
	if l.bytes <= stemCacheBytes {
		return
	}
	l.siblings, l.bytes, l.partial = l.sorted(), 0, true
	for i, sib := range l.siblings {
		if l.bytes > stemCacheBytes/4*3 {
			l.within.end, l.within.endless, l.cut = sib.suffix, false, true
			l.siblings = slices.Delete(l.siblings, i, len(l.siblings))
			return
		}
		l.bytes += siblingCost(len(sib.suffix))
	}
}

// sorted returns the siblings that are within the span. It reuses their memory.
func (l *lowestSiblings) sorted() []storedSibling {
	siblings := slices.DeleteFunc(l.siblings, func(sib storedSibling) bool { return !l.within.contains(sib.suffix) })
	slices.SortFunc(siblings, func(a, b storedSibling) int { return strings.Compare(a.suffix, b.suffix) })
	return siblings
}
