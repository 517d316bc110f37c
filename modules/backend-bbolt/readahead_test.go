package bbolt

import (
	"math/rand/v2"
	"testing"
)

func TestOnlyAScanInFileOrderIsReadAhead(t *testing.T) {
	const size, row = 64 << 20, 1000
	r, requests, uncovered := readAhead{size: size}, 0, 0
	for offset := int64(0); offset < size; offset += row {
		if r.advance(offset) {
			requests++
		}
		if offset >= r.to {
			uncovered += row
		}
	}
	if requests > 2*size/maxReadAhead || uncovered > 2*minRunBytes || r.to != size {
		t.Errorf("a scan made %d requests up to %d, which left out %d bytes", requests, r.to, uncovered)
	}

	r = readAhead{size: 1 << 40}
	for random, n := rand.New(rand.NewPCG(1, 2)), 0; n < 10_000; n++ {
		if r.advance(random.Int64N(r.size)) {
			t.Fatalf("scattered read %d was read ahead", n)
		}
	}
}
