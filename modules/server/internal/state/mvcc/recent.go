package mvcc

import (
	"encoding/binary"
	"math"
)

// recentBytes has room for about five changes.
const recentBytes = 31

// recent describes the changes before a head's, newest first and with none left out.
// The encoding is cut wherever the room ends, so its last entry may be incomplete.
type recent struct {
	size    uint8
	encoded [recentBytes]byte
}

func (r *recent) bytes() []byte { return r.encoded[:r.size] }

func (r *recent) set(encoded []byte) { r.size = uint8(copy(r.encoded[:], encoded)) }

// follow makes the recent changes of h, whose change replaces old's.
func (h *head) follow(old *head) {
	var space [recentBytes + 6*binary.MaxVarintLen64]byte
	h.recent.set(append(appendEarlier(space[:0], &old.meta, &h.meta), old.recent.bytes()...))
}

// appendEarlier encodes m as the change before newer.
func appendEarlier(b []byte, m, newer *meta) []byte {
	regular := m.live() && m.version == newer.version-1 && m.created == newer.created && m.lease == newer.lease
	b = appendInt(b, (newer.at.revision-m.at.revision)<<1|oneIf(!regular))
	b = appendInt(b, int64(m.at.sub))
	if regular {
		return appendInt(b, int64(m.size))
	}
	return m.append(b)
}

// earlier replaces m with the change before it, and reports whether there is a
// complete entry for that.
func (f *fields) earlier(m *meta) bool {
	distance := uint64(f.int())
	at := link{m.at.revision - int64(distance>>1), uint32(f.int())}
	if distance&1 == 0 {
		m.at, m.version, m.size = at, m.version-1, f.length(math.MaxInt32)
	} else {
		m.read(f, at)
	}
	return !f.bad
}

// DropRecent rewrites the value of a Keys row into the form that every release
// writes. The result may replace the row at any time, without telling the [Store].
func DropRecent(value []byte) (plain []byte, changed bool, err error) {
	var h head
	if !h.parse(value) {
		return nil, false, corruptf("an index row is malformed")
	}
	if h.recent.size == 0 {
		return value, false, nil
	}
	h.recent = recent{}
	return h.append(nil), true, nil
}
