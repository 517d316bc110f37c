package watch

import (
	"math"
	"slices"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/rungkv/rung/modules/server/internal/state/mvcc"
)

// The numbers of WatchResponse.events, and of the fields of Event and KeyValue.
// Each tag takes one byte.
const (
	eventsField protowire.Number = 11

	typeField, kvField, prevKVField protowire.Number = 1, 2, 3

	keyField, createRevisionField, modRevisionField, versionField, valueField, leaseField protowire.Number = 1, 2, 3, 4, 5, 6
)

// sharedValueBytes is the size from which a value is cheaper to refer to than to copy.
const sharedValueBytes = 1 << 10

// encoded is successive events as a part of WatchResponse.events.
type encoded struct {
	// pieces hold size bytes together.
	pieces       []mem.SliceBuffer
	size, events int
	// first and last are the revisions of the events at its ends.
	first, last int64
}

// message is an mvccpb.Event. A state without a key is absent.
type message struct{ now, before mvcc.KeyState }

func newMessage(store *mvcc.Store, change mvcc.Event, withPrevious bool) (m message, err error) {
	m.now = change.State()
	if withPrevious {
		m.before, err = store.Previous(change)
	}
	return m, err
}

// encode returns m alone. It refers to large values, which must never change.
func (m *message) encode() encoded {
	size := m.size()
	copied, pieces := size, 1
	for _, value := range [...][]byte{m.now.Value, m.before.Value} {
		if len(value) >= sharedValueBytes {
			copied, pieces = copied-len(value), pieces+2
		}
	}
	e := encoder{open: make([]byte, 0, copied), pieces: make([]mem.SliceBuffer, 0, pieces), shareFrom: sharedValueBytes}
	e.message(m)
	e.cut()
	return encoded{pieces: e.pieces, size: size, events: 1, first: m.now.ModRevision, last: m.now.ModRevision}
}

// append copies all of m's encoding to b.
func (m *message) append(b []byte) []byte {
	e := encoder{open: b, shareFrom: math.MaxInt}
	e.message(m)
	return e.open
}

func (m *message) eventType() int64 {
	if m.now.Version == 0 {
		return int64(mvccpb.Event_DELETE)
	}
	return int64(mvccpb.Event_PUT)
}

func (m *message) size() int { return bytesSize(m.contentSize()) }

func (m *message) contentSize() int {
	return intSize(m.eventType()) + bytesSize(stateSize(&m.now)) + bytesSize(stateSize(&m.before))
}

func stateSize(s *mvcc.KeyState) int {
	if len(s.Key) == 0 {
		return 0
	}
	return bytesSize(len(s.Key)) + intSize(s.CreateRevision) + intSize(s.ModRevision) + intSize(s.Version) + bytesSize(len(s.Value)) + intSize(s.Lease)
}

func intSize(n int64) int {
	if n == 0 {
		return 0
	}
	return 1 + protowire.SizeVarint(uint64(n))
}

func bytesSize(length int) int { return intSize(int64(length)) + length }

// encoder writes fields as the protobuf runtime does. A value of at least shareFrom
// bytes becomes a piece of its own.
type encoder struct {
	pieces []mem.SliceBuffer
	// open holds what follows the pieces.
	open      []byte
	shareFrom int
}

func (e *encoder) message(m *message) {
	e.number(eventsField, protowire.BytesType, int64(m.contentSize()))
	e.number(typeField, protowire.VarintType, m.eventType())
	e.state(kvField, &m.now)
	if len(m.before.Key) > 0 {
		e.state(prevKVField, &m.before)
	}
}

func (e *encoder) state(field protowire.Number, s *mvcc.KeyState) {
	e.number(field, protowire.BytesType, int64(stateSize(s)))
	e.number(keyField, protowire.BytesType, int64(len(s.Key)))
	e.open = append(e.open, s.Key...)
	e.number(createRevisionField, protowire.VarintType, s.CreateRevision)
	e.number(modRevisionField, protowire.VarintType, s.ModRevision)
	e.number(versionField, protowire.VarintType, s.Version)
	e.number(valueField, protowire.BytesType, int64(len(s.Value)))
	if len(s.Value) < e.shareFrom {
		e.open = append(e.open, s.Value...)
	} else {
		e.cut()
		e.pieces = append(e.pieces, s.Value)
	}
	e.number(leaseField, protowire.VarintType, s.Lease)
}

// number writes a field's tag with its value or length, unless that is zero.
func (e *encoder) number(field protowire.Number, kind protowire.Type, n int64) {
	if n != 0 {
		e.open = protowire.AppendVarint(append(e.open, byte(protowire.EncodeTag(field, kind))), uint64(n))
	}
}

// cut makes a piece of what is open.
func (e *encoder) cut() {
	if len(e.open) > 0 {
		e.pieces, e.open = append(e.pieces, slices.Clip(e.open)), e.open[len(e.open):]
	}
}
