package integrity

import (
	"cmp"
	"maps"
	"slices"

	"github.com/rungkv/rung/modules/core/consensus"
)

// suspects judges the newest stretch of history that two members have both
// hashed. It returns those whom a majority of its witnesses contradicts, or
// the ID zero, which stands for the cluster, if they differ with no majority.
func suspects(answers map[consensus.ID][]hash) []consensus.ID {
	type stretch struct{ from, through int64 }
	witnesses := map[stretch]map[consensus.ID]uint32{}
	for member, hashes := range answers {
		for _, h := range hashes {
			s := stretch{h.From, h.Through}
			if witnesses[s] == nil {
				witnesses[s] = map[consensus.ID]uint32{}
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

func outvoted(sums map[consensus.ID]uint32) []consensus.ID {
	votes := map[uint32]int{}
	for _, sum := range sums {
		votes[sum]++
	}
	minority := slices.DeleteFunc(slices.Sorted(maps.Keys(sums)), func(member consensus.ID) bool {
		return 2*votes[sums[member]] > len(sums)
	})
	if len(minority) == len(sums) {
		return []consensus.ID{0}
	}
	return minority
}
