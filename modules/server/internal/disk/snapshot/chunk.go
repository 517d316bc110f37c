package snapshot

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
)

const (
	magic      = "RUNGSNAP"
	headerSize = 8
	maxChunk   = 256 << 10
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func extendChecksum(sum uint32, length, payload []byte) uint32 {
	return crc32.Update(crc32.Update(sum, castagnoli, length), castagnoli, payload)
}

// chunkWriter cuts bytes into chunks. Its first error is kept, and makes later
// calls do nothing.
type chunkWriter struct {
	w io.Writer
	// chunk is the room for a header, and the payload so far.
	chunk   []byte
	sum     uint32
	written int64
	err     error
}

func newChunkWriter(w io.Writer) *chunkWriter {
	c := &chunkWriter{w: w, chunk: make([]byte, headerSize, headerSize+maxChunk)}
	c.send([]byte(magic))
	return c
}

func (c *chunkWriter) append(p []byte) {
	for len(p) > 0 {
		n := min(len(p), cap(c.chunk)-len(c.chunk))
		c.chunk, p = append(c.chunk, p[:n]...), p[n:]
		if len(c.chunk) == cap(c.chunk) {
			c.flush()
		}
	}
}

func (c *chunkWriter) flush() {
	binary.BigEndian.PutUint32(c.chunk, uint32(len(c.chunk)-headerSize))
	c.sum = extendChecksum(c.sum, c.chunk[:4], c.chunk[headerSize:])
	binary.BigEndian.PutUint32(c.chunk[4:], c.sum)
	c.send(c.chunk)
	c.chunk = c.chunk[:headerSize]
}

func (c *chunkWriter) end() {
	if len(c.chunk) > headerSize {
		c.flush()
	}
	c.flush()
}

func (c *chunkWriter) send(p []byte) {
	if c.err == nil {
		var n int
		n, c.err = c.w.Write(p)
		c.written += int64(n)
	}
}

// chunkReader yields only verified bytes. It gives io.EOF at the end chunk,
// and never for a stream that was cut short.
type chunkReader struct {
	r      io.Reader
	buffer []byte
	unread []byte
	sum    uint32
	ended  bool
}

func newChunkReader(r io.Reader) (*chunkReader, error) {
	c := &chunkReader{r: r}
	start := make([]byte, len(magic))
	if err := c.fill(start); err != nil {
		return nil, err
	}
	if string(start) != magic {
		return nil, fmt.Errorf("%w: it begins with %q", ErrDamaged, start)
	}
	return c, nil
}

func (c *chunkReader) fill(p []byte) error {
	_, err := io.ReadFull(c.r, p)
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return fmt.Errorf("%w: it stops before its end", ErrDamaged)
	}
	return err
}

// next returns the following chunk, which is valid until the next call.
func (c *chunkReader) next() ([]byte, error) {
	if c.ended {
		return nil, io.EOF
	}
	var header [headerSize]byte
	if err := c.fill(header[:]); err != nil {
		return nil, err
	}
	length := binary.BigEndian.Uint32(header[:])
	if length > maxChunk {
		return nil, fmt.Errorf("%w: a chunk claims %d bytes", ErrDamaged, length)
	}
	if int(length) > len(c.buffer) {
		c.buffer = make([]byte, length)
	}
	payload := c.buffer[:length]
	if err := c.fill(payload); err != nil {
		return nil, err
	}
	if c.sum = extendChecksum(c.sum, header[:4], payload); c.sum != binary.BigEndian.Uint32(header[4:]) {
		return nil, fmt.Errorf("%w: a chunk's checksum does not match", ErrDamaged)
	}
	if c.ended = length == 0; c.ended {
		return nil, io.EOF
	}
	return payload, nil
}

// take consumes between one and limit bytes.
func (c *chunkReader) take(limit int) (p []byte, err error) {
	if len(c.unread) == 0 {
		if c.unread, err = c.next(); err != nil {
			return nil, err
		}
	}
	n := min(limit, len(c.unread))
	p, c.unread = c.unread[:n], c.unread[n:]
	return p, nil
}

func (c *chunkReader) ReadByte() (byte, error) {
	p, err := c.take(1)
	if err != nil {
		return 0, err
	}
	return p[0], nil
}

// appendNext grows dst as the bytes arrive, so a false length costs nothing.
func (c *chunkReader) appendNext(dst []byte, n int) ([]byte, error) {
	for n > 0 {
		p, err := c.take(n)
		if err != nil {
			return nil, err
		}
		dst, n = append(dst, p...), n-len(p)
	}
	return dst, nil
}
