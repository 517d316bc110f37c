// Package draw gives the contracts their sizes and data, from a seed.
package draw

import (
	"encoding/binary"
	"math"
	"math/rand/v2"
	"slices"
)

// Sizes returns, in order, zero, limit, each power of two between them with its neighbours,
// and some drawn sizes.
func Sizes(random *rand.Rand, limit, drawn int) []int {
	all := []int{limit}
	for power := 1; power <= limit; power *= 2 {
		all = append(all, power-1, power, min(power+1, limit))
	}
	for range drawn {
		all = append(all, Size(random, limit))
	}
	slices.Sort(all)
	return slices.Compact(all)
}

// Size gives each order of magnitude from zero to limit the same chance.
func Size(random *rand.Rand, limit int) int {
	return int(math.Pow(float64(limit+2), random.Float64())) - 1
}

// Noise returns size bytes that do not compress.
func Noise(random *rand.Rand, size int) string {
	noise := make([]byte, 0, size+8)
	for len(noise) < size {
		noise = binary.LittleEndian.AppendUint64(noise, random.Uint64())
	}
	return string(noise[:size])
}
