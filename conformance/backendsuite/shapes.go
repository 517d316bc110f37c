package backendsuite

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/rungkv/rung/conformance/internal/draw"
	"github.com/rungkv/rung/modules/core/backend"
)

// shape is data that goes to the limits in one direction. Every rule is checked on every shape.
type shape struct {
	name string
	// rows puts each key once. It always has the boundaries, and draws the rest.
	rows func(*rand.Rand) []change
	// views is how many are held at once, and steps the number of random operations.
	views, steps int
}

var shapes = []shape{
	{"short keys and many open views", shortKeys, 1025, 150},
	{"keys of every size", keysOfEverySize, 9, 30},
	{"values of every size", valuesOfEverySize, 3, 10},
	{"a value above 16 MiB", hugeValue, 0, 0},
	{"all 256 tables", allTables, 2, 0},
	{"very many rows", manyRows, 2, 0},
}

// tables are neighbours, and both ends.
var tables = []backend.Table{0, 1, 2, 254, 255}

// shortKeys has many keys that are prefixes of others.
func shortKeys(random *rand.Rand) (rows []change) {
	keys := []string{""}
	for i := 0; len(keys[i]) < 3; i++ {
		for _, last := range []string{"\x00", "\x01", "a", "\x80", "\xff"} {
			keys = append(keys, keys[i]+last)
		}
	}
	for _, t := range tables {
		for _, key := range keys[1:] {
			rows = append(rows, put(t, key, draw.Noise(random, draw.Size(random, 40))))
		}
	}
	return rows
}

// keysOfEverySize has keys that differ only in their last byte, or in their length.
func keysOfEverySize(random *rand.Rand) (rows []change) {
	for _, size := range draw.Sizes(random, backend.MaxKeySize, 10)[1:] {
		for _, t := range []backend.Table{0, 255} {
			for _, fill := range []string{"\x00", "k", "\xff"} {
				stem := strings.Repeat(fill, size-1)
				rows = append(rows, put(t, stem+fill, draw.Noise(random, draw.Size(random, 5000))), put(t, stem+"m", fill))
			}
		}
	}
	return slices.CompactFunc(sorted(rows), func(a, b change) bool { return a.place == b.place })
}

// valuesOfEverySize also has values of zeros, which compress, and look like space that was never written.
func valuesOfEverySize(random *rand.Rand) (rows []change) {
	for i, size := range draw.Sizes(random, 1<<20+1, 20) {
		rows = append(rows, put(1, fmt.Sprintf("value/%08d", size), draw.Noise(random, size)))
		if i%4 == 0 {
			rows = append(rows, put(2, fmt.Sprintf("zeros/%08d", size), strings.Repeat("\x00", size)))
		}
	}
	return rows
}

func hugeValue(random *rand.Rand) []change {
	return []change{put(1, strings.Repeat("k", backend.MaxKeySize), draw.Noise(random, 16<<20+1+random.IntN(1000))), put(1, "small", "value")}
}

func allTables(random *rand.Rand) (rows []change) {
	for t := range math.MaxUint8 + 1 {
		for _, key := range []string{"\x00", "key", "\xff"} {
			rows = append(rows, put(backend.Table(t), key, draw.Noise(random, 8)))
		}
	}
	return rows
}

func manyRows(random *rand.Rand) []change { return bulk(random, 1, 1<<16+100+random.IntN(1000), 8) }

// bulk returns n numbered rows of the given size.
func bulk(random *rand.Rand, t backend.Table, n, size int) []change {
	changes := make([]change, n)
	for i := range changes {
		changes[i] = put(t, fmt.Sprintf("bulk/%06d", i), draw.Noise(random, size))
	}
	return changes
}

// randomChanges deletes some of the rows, and gives others the value of another.
func randomChanges(random *rand.Rand, rows []change, n int) []change {
	changes := make([]change, n)
	for i := range changes {
		if changes[i].place = pick(random, rows).place; random.IntN(3) == 0 {
			changes[i].deleted = true
		} else {
			changes[i].value = pick(random, rows).value
		}
	}
	return changes
}

func pick[T any](random *rand.Rand, from []T) T { return from[random.IntN(len(from))] }

// sample returns at most about n evenly spaced items, with the first and the last.
func sample[T any](all []T, n int) (some []T) {
	if len(all) <= n {
		return all
	}
	for i := range n {
		some = append(some, all[i*(len(all)-1)/(n-1)])
	}
	return some
}
