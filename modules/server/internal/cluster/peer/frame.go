package peer

import (
	"encoding/binary"
	"fmt"
	"io"

	"github.com/rungkv/rung/modules/core/consensus"
)

type frameKind uint8

const (
	kindMessage frameKind = iota + 1
	kindCall
	kindCancel
	kindReply
	kindFailure
	kindPing
	kindPong
)

// callID matches a reply to its call on one connection.
type callID uint64

const frameHeaderSize = 14

type frame struct {
	kind    frameKind
	channel Channel
	call    callID
	payload []byte
}

func (f frame) appendTo(b []byte) []byte {
	b = binary.BigEndian.AppendUint32(b, uint32(len(f.payload)))
	b = append(b, byte(f.kind), byte(f.channel))
	b = binary.BigEndian.AppendUint64(b, uint64(f.call))
	return append(b, f.payload...)
}

// frameReader decodes frames. Each payload is newly allocated.
type frameReader struct {
	from   io.Reader
	header [frameHeaderSize]byte
}

func (r *frameReader) next() (frame, error) {
	if _, err := io.ReadFull(r.from, r.header[:]); err != nil {
		return frame{}, err
	}
	size := binary.BigEndian.Uint32(r.header[:])
	f := frame{
		kind:    frameKind(r.header[4]),
		channel: Channel(r.header[5]),
		call:    callID(binary.BigEndian.Uint64(r.header[6:])),
	}
	switch {
	case f.kind < kindMessage || f.kind > kindPong:
		return frame{}, fmt.Errorf("unknown frame kind %d", f.kind)
	case size > consensus.MaxMessageSize:
		return frame{}, fmt.Errorf("frame of %d bytes exceeds the limit of %d", size, consensus.MaxMessageSize)
	}
	f.payload = make([]byte, size)
	_, err := io.ReadFull(r.from, f.payload)
	return f, err
}
