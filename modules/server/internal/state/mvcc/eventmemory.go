package mvcc

import "slices"

// An [EventMemory] keeps no more than this between pages.
const (
	maxSpareEvents = 4096
	maxSpareBytes  = 1 << 20
)

// EventMemory holds the events of one page after another, so that reading them
// allocates nothing. The zero value is ready for use.
type EventMemory struct {
	events []Event
	items  []item
	bytes  []byte
}

// Reset ends the life of the events that were read into m.
func (m *EventMemory) Reset() {
	if m == nil {
		return
	}
	clear(m.events)
	clear(m.items)
	m.events, m.items, m.bytes = m.events[:0], m.items[:0], m.bytes[:0]
	if cap(m.events) > maxSpareEvents || cap(m.bytes) > maxSpareBytes {
		*m = EventMemory{}
	}
}

// keep returns a copy of it. A nil m allocates one.
func (m *EventMemory) keep(it item) *item {
	if m == nil {
		return new(it)
	}
	m.items = append(blockFor(m.items, 1, maxSpareEvents), it)
	return &m.items[len(m.items)-1]
}

// read returns a copy of a row's content. A nil m allocates one.
func (m *EventMemory) read(r *row) (*item, error) {
	if m == nil {
		it, err := r.item()
		return &it, err
	}
	block := blockFor(m.bytes, len(r.key)+min(r.size, maxCompressedValue), maxSpareBytes)
	start, middle := len(block), len(block)+len(r.key)
	block, err := r.appendValue(append(block, r.key...))
	if err != nil {
		return nil, err
	}
	m.bytes = block
	return m.keep(item{meta: r.meta, key: block[start:middle:middle], value: slices.Clip(block[middle:])}), nil
}

// blockFor returns block if it has room for n more elements, or else an empty one
// that has. Blocks double up to a limit.
func blockFor[T any](block []T, n, limit int) []T {
	if n <= cap(block)-len(block) {
		return block
	}
	return make([]T, 0, max(n, min(2*cap(block), limit)))
}
