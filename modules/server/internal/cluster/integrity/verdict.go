package integrity

import (
	"cmp"
	"maps"
	"slices"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/state/alarm"
)

// suspects judges the newest stretch of history that two members have both
// hashed. It returns those whom a majority of its witnesses contradicts, or
// [alarm.Everyone] if they differ with no majority.
func suspects(answers map[consensus.ID][]hash) []consensus.ID {
	type stretch struct{ from, through int64 }
	witnesses := map[stretch]votes{}
	for member, hashes := range answers {
		for _, h := range hashes {
			s := stretch{h.From, h.Through}
			if witnesses[s] == nil {
				witnesses[s] = votes{}
			}
			witnesses[s][member] = h.Sum
		}
	}
	newestFirst := func(a, b stretch) int {
		return cmp.Or(cmp.Compare(b.through, a.through), cmp.Compare(b.from, a.from))
	}
	for _, s := range slices.SortedFunc(maps.Keys(witnesses), newestFirst) {
		if len(witnesses[s]) > 1 {
			return outvoted(witnesses[s])
		}
	}
	return nil
}

// votes holds what each member has for one part of the data, as comparable values.
type votes map[consensus.ID]any

// outvoted returns those whom a majority contradicts, or [alarm.Everyone] if there is none.
func outvoted(cast votes) []consensus.ID {
	counts := map[any]int{}
	for _, vote := range cast {
		counts[vote]++
	}
	minority := slices.DeleteFunc(slices.Sorted(maps.Keys(cast)), func(member consensus.ID) bool {
		return 2*counts[cast[member]] > len(cast)
	})
	if len(counts) > 1 && len(minority) == len(cast) {
		return []consensus.ID{alarm.Everyone}
	}
	return minority
}
