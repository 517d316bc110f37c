// Package wire decodes messages that consist of unsigned varints and of byte
// strings, each after its length. A consensus plug-in may use it for its own
// wire format.
package wire

import "encoding/binary"

// Decoder reads the fields of one message in order. Once a field is missing or
// invalid, every later one reads as zero, so the caller checks only [Decoder.Done].
type Decoder struct {
	rest   []byte
	failed bool
}

// NewDecoder returns a decoder at the start of message.
func NewDecoder(message []byte) *Decoder { return &Decoder{rest: message} }

// Uvarint reads a number.
func (d *Decoder) Uvarint() uint64 {
	number, size := binary.Uvarint(d.rest)
	if size <= 0 {
		*d = Decoder{failed: true}
		return 0
	}
	d.rest = d.rest[size:]
	return number
}

// Count reads the length of a list whose items take at least itemBytes each. A
// list that cannot fit in the rest of the message is invalid, so the result is
// safe to allocate.
func (d *Decoder) Count(itemBytes int) int {
	count := d.Uvarint()
	if count > uint64(len(d.rest)/itemBytes) {
		*d = Decoder{failed: true}
		return 0
	}
	return int(count)
}

// Bytes reads a byte string, which shares the message's memory.
func (d *Decoder) Bytes() []byte {
	size := d.Count(1)
	data := d.rest[:size:size]
	d.rest = d.rest[size:]
	return data
}

// Done reports whether every field was valid and the whole message has been read.
func (d *Decoder) Done() bool { return !d.failed && len(d.rest) == 0 }
