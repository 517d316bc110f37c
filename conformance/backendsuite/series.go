package backendsuite

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"

	"github.com/rungkv/rung/conformance/internal/draw"
	"github.com/rungkv/rung/modules/core/backend"
)

// series is numbered batches, which are the same in a child and in its spec.
type series struct {
	seed uint64
	// large makes each batch a few megabytes, so that an engine starts its background work.
	large  bool
	rows   []change
	states []model
}

func newSeries(seed uint64, large bool) *series {
	random := rand.New(rand.NewPCG(seed, 0))
	rows := sample(shortKeys(random), 200)
	for _, size := range sample(draw.Sizes(random, backend.MaxKeySize, 0)[1:], 20) {
		rows = append(rows, put(1, strings.Repeat("k", size), draw.Noise(random, 2*size)))
	}
	return &series{seed: seed, large: large, rows: rows, states: []model{nil}}
}

// batch has a row that no other writes, so that its loss shows for ever. That row fills a few sectors.
func (s *series) batch(n int) []change {
	random := rand.New(rand.NewPCG(s.seed, uint64(n)))
	changes := []change{put(0, "batch/"+strconv.Itoa(n), draw.Noise(random, 1500))}
	switch {
	case !s.large:
		changes = append(changes, randomChanges(random, s.rows, draw.Size(random, 30))...)
	case n%2 == 0:
		changes = append(changes, bulk(random, 0, 12_000, 250)...)
	default:
		changes = append(changes, bulk(random, 0, 3, 1<<20+draw.Size(random, 1<<18))...)
	}
	return stamped(n, changes)
}

// after returns what a backend holds after the first n batches.
func (s *series) after(n int) model {
	for last := len(s.states) - 1; last < n; last++ {
		s.states = append(s.states, s.states[last].with(s.batch(last+1)))
	}
	return s.states[n]
}

// stamp writes n to the first table and to the last.
func stamp(n int) []change {
	return []change{put(0, "stamp", strconv.Itoa(n)), put(255, "stamp", strconv.Itoa(n))}
}

// stamped puts changes between the two rows of a stamp, which differ if the batch is split.
func stamped(n int, changes []change) []change {
	return slices.Concat(stamp(n)[:1], changes, stamp(n)[1:])
}

// stampOf returns the stamp in the first table, or zero.
func stampOf(r backend.Reader) (int, error) {
	value, found, err := r.Get(0, []byte("stamp"))
	if err != nil || !found {
		return 0, err
	}
	return strconv.Atoi(string(value))
}
