package backup

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"testing"

	"go.etcd.io/bbolt"

	"github.com/rungkv/rung/modules/server/internal/disk/boltfile"
)

// boltFileOf writes a file with one bucket, and room for a hash.
func boltFileOf(t *testing.T, keys []string, value func(i int) []byte) []byte {
	pass := func(out io.Writer) boltShape {
		w := newBoltWriter(out)
		rows, top := w.newTree(0), w.newTree(boltfile.BucketElement)
		for i, key := range keys {
			check(t, rows.put([]byte(key), value(i)))
		}
		root, err := rows.finish()
		check(t, err)
		check(t, top.put([]byte(keyBucket), native.AppendUint64(native.AppendUint64(nil, root), 0)))
		w.root, err = top.finish()
		check(t, err)
		return w.boltShape
	}
	shape := pass(nil)
	file := bytes.NewBuffer(shape.head())
	if written := pass(file); written != shape || int64(file.Len()) != shape.size() {
		t.Fatalf("measured %+v, and wrote %+v in %d bytes", shape, written, file.Len())
	}
	return append(file.Bytes(), make([]byte, sha256.Size)...)
}

// Long keys make deep trees of few rows, which end at every point of a branch.
func TestTheLibraryCanReadAndEmptyEveryTree(t *testing.T) {
	random, filler := rand.New(rand.NewPCG(1, 2)), bytes.Repeat([]byte("0123456789"), 10_000)
	for count := range 70 {
		keys, sizes := make([]string, count*(1+count%2*10)), map[int]int{}
		padding := []int{0, 900, 9000, MaxNameBytes - 6}[count/2%4]
		if padding > leafSize/2 {
			keys = keys[:count]
		}
		for i := range keys {
			keys[i], sizes[i] = fmt.Sprintf("%06d%s", i, strings.Repeat("k", padding)), random.IntN(2<<random.IntN(16))
		}
		value := func(i int) []byte { return filler[i:][:sizes[i]] }
		file := boltFileOf(t, keys, value)
		checkPages(t, file)
		for _, step := range []int{2, 1} {
			file = edit(t, file, func(tx *bbolt.Tx) error {
				b := tx.Bucket([]byte(keyBucket))
				// From the end, where the branches are smallest.
				for i := len(keys) - 1; i >= 0; i -= step {
					got := b.Get([]byte(keys[i]))
					if gone := step == 1 && (len(keys)-1-i)%2 == 0; gone != (got == nil) || !gone && !bytes.Equal(got, value(i)) {
						t.Fatalf("row %d of %d has %d bytes, want %d", i, len(keys), len(got), sizes[i])
					}
					check(t, b.Delete([]byte(keys[i])))
				}
				return nil
			})
			checkPages(t, file)
		}
	}
}

func TestRowsOutOfOrderAreRefused(t *testing.T) {
	rows := newBoltWriter(nil).newTree(0)
	check(t, rows.put([]byte("b"), nil))
	for _, key := range []string{"", "a", "b"} {
		if rows.put([]byte(key), nil) == nil {
			t.Errorf("%q was accepted", key)
		}
	}
}
