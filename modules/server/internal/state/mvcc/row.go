package mvcc

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/bits"
	"slices"

	"go.etcd.io/etcd/api/v3/mvccpb"
)

// ErrCorrupt is wrapped by every error about a row that is malformed or missing.
var ErrCorrupt = errors.New("the key-value data is damaged; replace this member or restore a backup")

func corruptf(format string, args ...any) error {
	return fmt.Errorf("%s: %w", fmt.Sprintf(format, args...), ErrCorrupt)
}

// link names a History row. The zero link names none.
type link struct {
	revision int64
	sub      uint32
}

const linkSize = 12

func (l link) String() string { return fmt.Sprintf("%d.%d", l.revision, l.sub) }

func (l link) compare(o link) int {
	if l.revision != o.revision {
		return cmp.Compare(l.revision, o.revision)
	}
	return cmp.Compare(l.sub, o.sub)
}

func (l link) appendKey(b []byte) []byte {
	return binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint64(b, uint64(l.revision)), l.sub)
}

func (l link) key() []byte { return l.appendKey(make([]byte, 0, linkSize)) }

func parseLink(key []byte) (link, error) {
	if len(key) != linkSize {
		return link{}, corruptf("history key %x is malformed", key)
	}
	return link{int64(binary.BigEndian.Uint64(key)), binary.BigEndian.Uint32(key[8:])}, nil
}

func appendInt(b []byte, n int64) []byte { return binary.AppendUvarint(b, uint64(n)) }

func appendLink(b []byte, l link) []byte {
	return appendInt(appendInt(b, l.revision), int64(l.sub))
}

// fields reads a row's varints. After the first malformed one, bad is set and
// all read as zero.
type fields struct {
	rest []byte
	bad  bool
}

func (f *fields) int() int64 {
	v, n := binary.Uvarint(f.rest)
	if n <= 0 {
		*f = fields{bad: true}
		return 0
	}
	f.rest = f.rest[n:]
	return int64(v)
}

func (f *fields) link() link { return link{f.int(), uint32(f.int())} }

// length reads a size in bytes that cannot exceed limit.
func (f *fields) length(limit int) int {
	n := f.int()
	if n < 0 || n > int64(limit) {
		*f = fields{bad: true}
		return 0
	}
	return int(n)
}

func (f *fields) bytes() []byte {
	n := f.length(len(f.rest))
	if n > len(f.rest) {
		*f = fields{bad: true}
		return nil
	}
	b := f.rest[:n:n]
	f.rest = f.rest[n:]
	return b
}

// meta describes one change to a key. A deletion has only its link.
type meta struct {
	at      link
	version int64
	created int64
	lease   int64
	size    int // of the value, uncompressed
}

func (m *meta) live() bool { return m.version != 0 }

func (m *meta) append(b []byte) []byte {
	b = appendInt(b, m.version)
	if m.live() {
		b = appendInt(appendInt(appendInt(b, m.created), m.lease), int64(m.size))
	}
	return b
}

func (f *fields) meta(at link) (m meta) {
	m.read(f, at)
	return m
}

// read fills m in place, which scans find much cheaper than a copy.
func (m *meta) read(f *fields, at link) {
	m.at, m.version = at, f.int()
	if m.live() {
		m.created, m.lease, m.size = f.int(), f.int(), f.length(math.MaxInt32)
	} else {
		m.created, m.lease, m.size = 0, 0, 0
	}
}

// item is a key as one change left it. Its value is read only on demand.
type item struct {
	meta
	key   []byte
	value []byte
}

func (it *item) hasValue() bool { return len(it.value) == it.size }

func (it *item) fill(kv *mvccpb.KeyValue) *mvccpb.KeyValue {
	kv.Key, kv.Value, kv.Lease = it.key, it.value, it.lease
	kv.CreateRevision, kv.ModRevision, kv.Version = it.created, it.at.revision, it.version
	return kv
}

func (it *item) keyValue() *mvccpb.KeyValue { return it.fill(new(mvccpb.KeyValue)) }

// head is a Keys row: a key's newest change, and what the next change needs to
// link itself in. A head is immutable once it is shared.
type head struct {
	item
	// depth numbers the key's changes from 1, across deletions.
	depth uint64
	// trail links, oldest first, to the changes whose depths result from
	// clearing the lowest set bits of depth one after another.
	trail []link
	// recent may be empty whatever the depth, and may differ from the stored row's.
	recent recent
}

// noHead stands for a key that has no row.
var noHead = &head{}

func (h *head) stored() bool { return h.depth != 0 }

// successor returns the head that follows h when the key changes to it.
func (h *head) successor(it item) *head {
	next := &head{item: it, depth: h.depth + 1}
	n := bits.OnesCount64(next.depth) - 1
	if n <= len(h.trail) {
		next.trail = h.trail[:n:n]
	} else {
		next.trail = append(append(make([]link, 0, n), h.trail...), h.at)
	}
	return next
}

// skip returns the long link of h's History row.
func (h *head) skip() link {
	if len(h.trail) == 0 {
		return link{}
	}
	return h.trail[len(h.trail)-1]
}

func (h *head) append(b []byte) []byte {
	b = binary.AppendUvarint(h.meta.append(appendLink(b, h.at)), h.depth)
	for _, l := range h.trail {
		b = appendLink(b, l)
	}
	return append(b, h.recent.bytes()...)
}

func parseHead(key, value []byte) (*head, error) {
	h := &head{item: item{key: key}}
	if !h.parse(value) {
		return nil, malformedHead(key)
	}
	return h, nil
}

// parse reads a Keys row into h, reusing its trail, and reports whether the row
// is well formed.
func (h *head) parse(value []byte) bool { return h.parseFor(math.MinInt64, value) }

// parseFor is parse for a lookup at one revision. It stops before the trail unless
// the key has changed since.
func (h *head) parseFor(revision int64, value []byte) bool {
	f := fields{rest: value}
	h.read(&f, f.link())
	h.depth = uint64(f.int())
	if f.bad || h.depth == 0 || h.at.revision < 0 {
		return false
	}
	if h.at.revision <= revision {
		return true
	}
	n := bits.OnesCount64(h.depth) - 1
	h.trail = slices.Grow(h.trail[:0], n)[:n]
	for i := range h.trail {
		h.trail[i] = f.link()
	}
	h.recent.set(f.rest)
	return !f.bad
}

func malformedHead(key []byte) error { return corruptf("the index row of %.100q is malformed", key) }

type rowFlags int64

const (
	// flagCompressed marks a payload that is an S2 block.
	flagCompressed rowFlags = 1 << iota
	// flagReplaces marks a change to a key that existed.
	flagReplaces

	knownFlags = flagCompressed | flagReplaces
)

// row is a History row. When parsed, its slices alias the encoded form.
type row struct {
	meta
	flags   rowFlags
	prev    link
	skip    link
	key     []byte
	payload []byte
}

// rowOverhead is what a row counts towards the quota beside its key and value.
const rowOverhead = 32

func (r *row) logicalBytes() int64 { return int64(len(r.key) + r.size + rowOverhead) }

func (r *row) replaces() bool { return r.flags&flagReplaces != 0 }

func (r *row) append(b []byte) []byte {
	b = r.meta.append(appendInt(b, int64(r.flags)))
	b = appendLink(appendLink(b, r.prev), r.skip)
	b = append(appendInt(b, int64(len(r.key))), r.key...)
	return append(b, r.payload...)
}

func parseRow(at link, value []byte) (r row, err error) {
	err = r.parse(at, value)
	return r, err
}

func (r *row) parse(at link, value []byte) error {
	f := fields{rest: value}
	r.flags = rowFlags(f.int())
	r.read(&f, at)
	r.prev, r.skip, r.key = f.link(), f.link(), f.bytes()
	r.payload = f.rest
	plain := r.flags&flagCompressed == 0
	if f.bad || r.flags&^knownFlags != 0 || plain && len(r.payload) != r.size {
		return corruptf("history row %v is malformed", at)
	}
	return nil
}
