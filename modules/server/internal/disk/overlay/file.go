package overlay

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"fmt"
	"os"
	"slices"
	"sync/atomic"

	"github.com/rungkv/rung/modules/server/internal/format/row"
)

const (
	// A block is at least minBlockBytes, and blockKeys times as large as the key that
	// stays in memory for it.
	minBlockBytes = 8 << 10
	blockKeys     = 128
	cachedBlocks  = 16
)

// file is a layer in the temporary directory. That may be less protected than the
// data directory, so its blocks are encrypted with a key that is only in memory.
type file struct {
	file   *os.File
	cipher cipher.AEAD
	blocks []block
	cache  [cachedBlocks]atomic.Pointer[cachedBlock]
	// moves counts the layers in memory that went into the file.
	moves int
}

// block is a list of changes, which begins where the one before it ends.
type block struct {
	// last has no value.
	last row.Change
	end  int64
}

type cachedBlock struct {
	number  int
	changes []row.Change
}

func newFile() (_ *file, err error) {
	f, key := new(file), make([]byte, 32)
	_, _ = rand.Read(key) // it never fails
	keyed, err := aes.NewCipher(key)
	if err == nil {
		f.cipher, err = cipher.NewGCMWithRandomNonce(keyed)
	}
	if err == nil {
		f.file, err = os.CreateTemp("", "rung-")
	}
	if err != nil {
		return nil, err
	}
	return f, os.Remove(f.file.Name())
}

// fill writes the changes of some layers, of which an earlier one hides a later.
func (f *file) fill(layers []layer) error {
	var list []byte
	var last row.Change
	for from := (row.Change{}); ; {
		c, found, err := firstOf(layers, from)
		if err != nil {
			return err
		}
		if len(list) > 0 && (!found || len(list) >= max(minBlockBytes, blockKeys*len(last.Key))) {
			if err := f.writeBlock(list, last); err != nil {
				return err
			}
			list = list[:0]
		}
		if !found {
			return nil
		}
		list, last = c.Append(list), c
		from.Table, from.Key = c.Table, append(append(from.Key[:0], c.Key...), 0)
	}
}

func firstOf(layers []layer, from row.Change) (lowest row.Change, found bool, err error) {
	for _, l := range layers {
		c, has, err := l.first(from)
		if err != nil {
			return row.Change{}, false, err
		}
		if has && (!found || row.Compare(c, lowest) < 0) {
			lowest, found = c, true
		}
	}
	return lowest, found, nil
}

func (f *file) writeBlock(list []byte, last row.Change) error {
	n, err := f.file.Write(f.cipher.Seal(nil, nil, list, nil))
	f.blocks = append(f.blocks, block{row.Change{Table: last.Table, Key: bytes.Clone(last.Key)}, f.start(len(f.blocks)) + int64(n)})
	return err
}

func (f *file) start(number int) int64 {
	if number == 0 {
		return 0
	}
	return f.blocks[number-1].end
}

func (f *file) first(from row.Change) (row.Change, bool, error) {
	number, _ := slices.BinarySearchFunc(f.blocks, from, func(b block, from row.Change) int { return row.Compare(b.last, from) })
	if number == len(f.blocks) {
		return row.Change{}, false, nil
	}
	changes, err := f.readBlock(number)
	if err != nil {
		return row.Change{}, false, fmt.Errorf("cannot read the temporary file %s: %w", f.file.Name(), err)
	}
	at, _ := slices.BinarySearchFunc(changes, from, row.Compare)
	return changes[at], true, nil
}

func (f *file) readBlock(number int) ([]row.Change, error) {
	slot := &f.cache[number%cachedBlocks]
	if cached := slot.Load(); cached != nil && cached.number == number {
		return cached.changes, nil
	}
	sealed := make([]byte, f.blocks[number].end-f.start(number))
	if _, err := f.file.ReadAt(sealed, f.start(number)); err != nil {
		return nil, err
	}
	list, err := f.cipher.Open(sealed[:0], nil, sealed, nil)
	if err != nil {
		return nil, err
	}
	changes, err := row.Parse(list)
	if err == nil {
		slot.Store(&cachedBlock{number, changes})
	}
	return changes, err
}
