package codec

import (
	"encoding/binary"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protowire"
)

// writer fills a buffer from its end, so that the length of a nested message is
// known by the time that it is due.
type writer struct {
	buffer []byte
	// at is where the written bytes begin.
	at  int
	err error
}

// varintBefore writes v so that it ends at end, and returns where it begins. It is
// small enough to be inlined.
func varintBefore(buffer []byte, end int, v uint64) int {
	begin := end - protowire.SizeVarint(v)
	for i := begin; i < end-1; i++ {
		buffer[i] = byte(v) | 0x80
		v >>= 7
	}
	buffer[end-1] = byte(v)
	return begin
}

// putPair writes a tag and the varint that follows it.
func (w *writer) putPair(tag, v uint64) {
	if tag|v < 0x80 {
		w.at -= 2
		w.buffer[w.at], w.buffer[w.at+1] = byte(tag), byte(v)
		return
	}
	w.at = varintBefore(w.buffer, varintBefore(w.buffer, w.at, v), tag)
}

// delimit turns all that was written since w.at was end into one field.
func (w *writer) delimit(field uint64, end int) { w.putPair(field<<3|wireBytes, uint64(end-w.at)) }

func (w *writer) putVarint(field, v uint64) { w.putPair(field<<3|wireVarint, v) }

func (w *writer) putBool(field uint64, v bool) {
	var bit uint64
	if v {
		bit = 1
	}
	w.putVarint(field, bit)
}

func (w *writer) putFixed64(field, v uint64) {
	binary.LittleEndian.PutUint64(w.buffer[w.at-8:], v)
	w.at = varintBefore(w.buffer, w.at-8, field<<3|wireFixed64)
}

func (w *writer) putBytes(field uint64, v []byte) {
	end := w.at
	w.at -= copy(w.buffer[end-len(v):], v)
	w.delimit(field, end)
}

func (w *writer) putString(field uint64, v string) {
	if !utf8.ValidString(v) {
		w.err = errInvalidUTF8
	}
	end := w.at
	w.at -= copy(w.buffer[end-len(v):], v)
	w.delimit(field, end)
}

func writePackedVarint[T integer](w *writer, field uint64, list []T) {
	end := w.at
	for i := len(list) - 1; i >= 0; i-- {
		w.at = varintBefore(w.buffer, w.at, uint64(list[i]))
	}
	w.delimit(field, end)
}

func writePackedFixed64[T integer](w *writer, field uint64, list []T) {
	end := w.at
	w.at -= 8 * len(list)
	for i, v := range list {
		binary.LittleEndian.PutUint64(w.buffer[w.at+8*i:], uint64(v))
	}
	w.delimit(field, end)
}
