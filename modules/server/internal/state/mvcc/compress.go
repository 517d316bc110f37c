package mvcc

import (
	"slices"

	"github.com/klauspost/compress/s2"
)

const (
	minCompressedValue = 64
	maxCompressedValue = 64 << 20
)

// compressor compresses values into a buffer that it reuses.
type compressor struct{ buf []byte }

// compress returns value as an S2 block, if that saves at least an eighth.
// The block is valid until the next call.
func (c *compressor) compress(value []byte) (block []byte, pays bool) {
	if len(value) < minCompressedValue || len(value) > maxCompressedValue {
		return nil, false
	}
	c.buf = slices.Grow(c.buf[:0], s2.MaxEncodedLen(len(value)))
	block = s2.Encode(c.buf[:cap(c.buf)], value)
	return block, len(block) <= len(value)-len(value)/8
}

// appendValue appends the row's value, uncompressed, to b.
func (r *row) appendValue(b []byte) ([]byte, error) {
	if r.flags&flagCompressed == 0 {
		return append(b, r.payload...), nil
	}
	if n, err := s2.DecodedLen(r.payload); err != nil || n != r.size || n > maxCompressedValue {
		return nil, corruptf("the compressed value of history row %v has the wrong length", r.at)
	}
	start, end := len(b), len(b)+r.size
	b = slices.Grow(b, r.size)[:end]
	if _, err := s2.Decode(b[start:end:end], r.payload); err != nil {
		return nil, corruptf("the value of history row %v does not decompress (%v)", r.at, err)
	}
	return b, nil
}

// item returns a copy of the row's content.
func (r *row) item() (item, error) {
	n := len(r.key)
	b, err := r.appendValue(append(make([]byte, 0, n+min(r.size, maxCompressedValue)), r.key...))
	if err != nil {
		return item{}, err
	}
	return item{meta: r.meta, key: b[:n:n], value: b[n:]}, nil
}

// IsCompressed reports whether the value of a History row needs the feature
// CompressedValues to be read.
func IsCompressed(value []byte) bool {
	return len(value) > 0 && rowFlags(value[0])&flagCompressed != 0
}

// Decompress rewrites the value of a History row into the form that every
// release reads. A row that has this form already is returned as it is. The
// result may replace the row at any time, without telling the [Store].
func Decompress(value []byte) (plain []byte, changed bool, err error) {
	if !IsCompressed(value) {
		return value, false, nil
	}
	r, err := parseRow(link{}, value)
	if err != nil {
		return nil, false, err
	}
	start := r
	start.flags, start.payload = r.flags&^flagCompressed, nil
	plain = make([]byte, 0, len(value)-len(r.payload)+min(r.size, maxCompressedValue))
	plain, err = r.appendValue(start.append(plain))
	return plain, err == nil, err
}
