package codec

import (
	"bytes"
	"slices"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protowire"
)

// maxDepth is how many messages may lie inside each other, as in the runtime.
const maxDepth = protowire.DefaultRecursionLimit

// reader reads the fields of one message. After an error it is at its end, and
// gives only zero values.
type reader struct {
	data []byte
	at   int
	err  error
}

// newReader reads a message at which depth levels of nesting are left.
func newReader(data []byte, depth int) reader {
	if depth == 0 {
		return reader{err: errTooDeep}
	}
	return reader{data: data}
}

func (r *reader) more() bool { return r.at < len(r.data) }

// check ends the reading if err is not nil. The first error is kept.
func (r *reader) check(err error) {
	if err != nil && r.err == nil {
		r.at, r.err = len(r.data), err
	}
}

// advance takes a length from package protowire, for which a negative one is an error.
func (r *reader) advance(n int) {
	if n < 0 {
		r.check(errMalformed)
		return
	}
	r.at += n
}

func (r *reader) readVarint() uint64 {
	if r.more() && r.data[r.at] < 0x80 {
		r.at++
		return uint64(r.data[r.at-1])
	}
	v, n := protowire.ConsumeVarint(r.data[r.at:])
	r.advance(n)
	return v
}

func (r *reader) readBool() bool { return r.readVarint() != 0 }

func (r *reader) readFixed64() uint64 {
	v, n := protowire.ConsumeFixed64(r.data[r.at:])
	r.advance(n)
	return v
}

// readDelimited returns a part of the input, which is not nil even if it is empty.
func (r *reader) readDelimited() []byte {
	length := r.readVarint()
	if length > uint64(len(r.data)-r.at) {
		r.check(errMalformed)
		return nil
	}
	begin := r.at
	r.at += int(length)
	return r.data[begin:r.at:r.at]
}

// readAlias returns a part of the input, or nil for an empty one.
func (r *reader) readAlias() []byte {
	if v := r.readDelimited(); len(v) > 0 {
		return v
	}
	return nil
}

func (r *reader) readBytes() []byte { return bytes.Clone(r.readDelimited()) }

func (r *reader) readString() string {
	v := r.readDelimited()
	if !utf8.Valid(v) {
		r.check(errInvalidUTF8)
		return ""
	}
	return string(v)
}

// skip passes over the value that follows a tag.
func (r *reader) skip(tag uint64) {
	switch number := tag >> 3; {
	case number < uint64(protowire.MinValidNumber) || number > uint64(protowire.MaxValidNumber):
		r.check(errMalformed)
	case tag&7 == wireBytes:
		r.readDelimited()
	default:
		r.advance(protowire.ConsumeFieldValue(protowire.Number(number), protowire.Type(tag&7), r.data[r.at:]))
	}
}

// count returns how many values of a tag are left, with the one whose tag was just read.
func (r *reader) count(tag uint64) int {
	ahead, n := *r, 1
	for ahead.skip(tag); ahead.more(); {
		next := ahead.readVarint()
		if next == tag {
			n++
		}
		ahead.skip(next)
	}
	return n
}

func readPackedVarint[T integer](r *reader, list []T) []T {
	packed := reader{data: r.readDelimited()}
	for packed.more() {
		list = append(list, T(packed.readVarint()))
	}
	r.check(packed.err)
	return list
}

func readPackedFixed64[T integer](r *reader, list []T) []T {
	packed := reader{data: r.readDelimited()}
	list = slices.Grow(list, len(packed.data)/8)
	for packed.more() {
		list = append(list, T(packed.readFixed64()))
	}
	r.check(packed.err)
	return list
}
