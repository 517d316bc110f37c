package writeback

import (
	"encoding/binary"
	"math"
	"sync"
	"sync/atomic"

	"github.com/rungkv/rung/modules/core/backend"
)

const chunkSize = 1 << 20

var spareChunks = sync.Pool{New: func() any { return new([chunkSize]byte) }}

// place is where a row lies: the number of its chunk, above its offset. Later rows have
// higher places.
type place uint64

// nowhere is above the end of every arena.
const nowhere place = math.MaxUint64

func placeOf(chunk, offset int) place { return place(chunk)<<32 | place(offset) }

func (p place) chunk() int  { return int(p >> 32) }
func (p place) offset() int { return int(uint32(p)) }

// record is a row in an arena, and whatever follows it in the chunk:
//
//	older:8 len(value):4 len(key):2 table:1 deleted:1 key value
type record []byte

const headerSize = 16

// older returns the place of the row that this one replaced in the hash table.
func (r record) older() place   { return place(binary.LittleEndian.Uint64(r)) }
func (r record) valueSize() int { return int(binary.LittleEndian.Uint32(r[8:])) }
func (r record) keyEnd() int    { return headerSize + int(binary.LittleEndian.Uint16(r[12:])) }
func (r record) key() []byte    { return r[headerSize:r.keyEnd():r.keyEnd()] }

func (r record) row() backend.Row {
	end := r.keyEnd() + r.valueSize()
	return backend.Row{Key: r.key(), Value: r[r.keyEnd():end:end], Table: backend.Table(r[14]), Deleted: r[15] != 0}
}

// arena holds the rows of one generation. One goroutine appends, while any may read the
// rows whose places they know.
type arena struct {
	chunks atomic.Pointer[[][]byte]
	// starts has each row's place, in order. Only the appender uses it.
	starts []place
	// end is above every row.
	end place
	// size is the memory up to end.
	size int

	users atomic.Int32
}

func newArena() *arena {
	a := new(arena)
	a.chunks.Store(new([][]byte))
	return a
}

func (a *arena) at(p place) record { return (*a.chunks.Load())[p.chunk()][p.offset():] }

func (a *arena) append(row backend.Row, older place) place {
	size, chunks := headerSize+len(row.Key)+len(row.Value), *a.chunks.Load()
	if len(chunks) == 0 || size > len(a.at(a.end)) {
		a.grow(size)
	}
	p := a.end
	r := a.at(p)
	binary.LittleEndian.PutUint64(r, uint64(older))
	binary.LittleEndian.PutUint32(r[8:], uint32(len(row.Value)))
	binary.LittleEndian.PutUint16(r[12:], uint16(len(row.Key)))
	r[14], r[15] = byte(row.Table), 0
	if row.Deleted {
		r[15] = 1
	}
	copy(r[headerSize+copy(r[headerSize:], row.Key):], row.Value)
	a.starts, a.end, a.size = append(a.starts, p), p+place(size), a.size+size
	return p
}

// grow starts a chunk with room for size bytes.
func (a *arena) grow(size int) {
	chunks := *a.chunks.Load()
	if len(chunks) > 0 {
		a.size += len(a.at(a.end))
	}
	a.end = placeOf(len(chunks), 0)
	if size > chunkSize {
		chunks = append(chunks, make([]byte, size))
	} else {
		chunk, _ := spareChunks.Get().(*[chunkSize]byte)
		chunks = append(chunks, chunk[:])
	}
	a.chunks.Store(&chunks)
}

// release hands the chunks on to later arenas, once the last user has gone.
func (a *arena) release() {
	if a.users.Add(-1) > 0 {
		return
	}
	for _, chunk := range *a.chunks.Swap(nil) {
		if len(chunk) == chunkSize {
			spareChunks.Put((*[chunkSize]byte)(chunk))
		}
	}
}
