package raftlog

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"math"

	"github.com/rungkv/rung/modules/core/consensus"
)

const (
	magic      = "RUNGLOG1"
	sealMagic  = "RUNGSEAL"
	headerSize = 32
	headSize   = 16
	alignment  = 16
	minPadding = 2 // so that no single damaged byte blanks a group's end
	padByte    = 0xA5
	sectorSize = 512
)

var (
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	order      = binary.LittleEndian

	errHeader  = errors.New("the header is damaged, or is not that of a Rung log")
	errHead    = errors.New("a group's head fails its checksum")
	errPayload = errors.New("a group fails its checksum")
	errShort   = errors.New("a group runs past the end of the file")
	errFields  = errors.New("a group's fields make no sense")
)

// sequence numbers the segments.
type sequence uint64

// salt is a random number that ties a group to its segment.
type salt uint32

// header starts a segment.
type header struct {
	sequence sequence
	previous int64 // where the groups of the segment before end
	salt     salt
}

func (h header) encode() []byte {
	b := order.AppendUint64([]byte(magic), uint64(h.sequence))
	b = order.AppendUint64(b, uint64(h.previous))
	b = order.AppendUint32(b, uint32(h.salt))
	return order.AppendUint32(b, crc32.Checksum(b, castagnoli))
}

func decodeHeader(b []byte) (header, error) {
	if len(b) < headerSize || string(b[:8]) != magic || order.Uint32(b[28:]) != crc32.Checksum(b[:28], castagnoli) {
		return header{}, errHeader
	}
	return header{sequence(order.Uint64(b[8:])), int64(order.Uint64(b[16:])), salt(order.Uint32(b[24:]))}, nil
}

// group is the unit of writing.
type group struct {
	hard     consensus.HardState
	base     consensus.Index
	baseTerm consensus.Term
	from     consensus.Index
	records  []consensus.Record
}

func (g *group) last() consensus.Index { return g.from - 1 + consensus.Index(len(g.records)) }

// encode overwrites buf with the group as it is stored at offset.
func (g *group) encode(buf []byte, s salt, offset int64) []byte {
	b := append(buf[:0], make([]byte, headSize)...)
	for _, field := range [...]uint64{
		uint64(g.hard.Term), uint64(g.hard.Vote), uint64(g.hard.VoteTerm), uint64(g.hard.Commit),
		uint64(g.base), uint64(g.baseTerm), uint64(g.from),
	} {
		b = binary.AppendUvarint(b, field)
	}
	for _, r := range g.records {
		b = binary.AppendUvarint(b, uint64(r.Term))
		b = append(b, byte(r.Kind))
		b = binary.AppendUvarint(b, uint64(len(r.Data)))
		b = append(b, r.Data...)
	}
	return frame(b, s, offset)
}

// frame fills in the head that precedes the payload in b, and adds the padding.
func frame(b []byte, s salt, offset int64) []byte {
	payload := b[headSize:]
	order.PutUint64(b, uint64(len(payload)))
	order.PutUint32(b[8:], crc32.Checksum(payload, castagnoli))
	order.PutUint32(b[12:], headChecksum(b, s, offset))
	for size := groupSize(len(payload)); len(b) < size; {
		b = append(b, padByte)
	}
	return b
}

func headChecksum(head []byte, s salt, offset int64) uint32 {
	return crc32.Update(uint32(s)^uint32(offset/alignment), castagnoli, head[:12])
}

func groupSize(payload int) int {
	return (headSize + payload + minPadding + alignment - 1) / alignment * alignment
}

// encodeSeal returns what ends a full segment whose groups end at offset. It is
// as large as a head, so it lies in one sector.
func encodeSeal(s salt, offset int64) []byte {
	b := make([]byte, headSize)
	copy(b, sealMagic)
	order.PutUint32(b[12:], headChecksum(b, s, offset))
	return b
}

// isSeal reports whether b, which was read from offset, starts with a seal.
func isSeal(b []byte, s salt, offset int64) bool {
	return bytes.HasPrefix(b, []byte(sealMagic)) && bytes.HasPrefix(b, encodeSeal(s, offset))
}

// decodeHead returns the payload length of the group that starts b, which was
// read from offset.
func decodeHead(b []byte, s salt, offset int64) (int, error) {
	if len(b) < headSize {
		return 0, errShort
	}
	length := order.Uint64(b)
	if length == 0 || order.Uint32(b[12:]) != headChecksum(b, s, offset) {
		return 0, errHead
	}
	if length > uint64(len(b)) || groupSize(int(length)) > len(b) {
		return 0, errShort
	}
	return int(length), nil
}

// decode reads the group that starts b, which was read from offset, and returns
// its size. It reuses g.records, whose data then points into b.
func (g *group) decode(b []byte, s salt, offset int64) (int, error) {
	length, err := decodeHead(b, s, offset)
	if err != nil {
		return 0, err
	}
	size, payload := groupSize(length), b[headSize:headSize+length]
	padding := b[headSize+length : size]
	if order.Uint32(b[8:]) != crc32.Checksum(payload, castagnoli) || bytes.Count(padding, []byte{padByte}) != len(padding) {
		return 0, errPayload
	}
	f := fields{rest: payload}
	g.hard = consensus.HardState{
		Term: consensus.Term(f.uvarint()), Vote: consensus.ID(f.uvarint()),
		VoteTerm: consensus.Term(f.uvarint()), Commit: consensus.Index(f.uvarint()),
	}
	g.base, g.baseTerm, g.from = consensus.Index(f.uvarint()), consensus.Term(f.uvarint()), consensus.Index(f.uvarint())
	g.records = g.records[:0]
	for len(f.rest) > 0 {
		r := consensus.Record{Index: g.last() + 1, Term: consensus.Term(f.uvarint())}
		if kind := f.bytes(1); kind != nil {
			r.Kind = consensus.Kind(kind[0])
		}
		r.Data = f.bytes(f.uvarint())
		g.records = append(g.records, r)
	}
	if f.bad || g.from <= g.base || g.from > math.MaxUint64-consensus.Index(len(g.records)) {
		return 0, errFields
	}
	return size, nil
}

// fields reads a payload. After a failure it is empty and bad.
type fields struct {
	rest []byte
	bad  bool
}

func (f *fields) uvarint() uint64 {
	v, n := binary.Uvarint(f.rest)
	if n <= 0 {
		*f = fields{bad: true}
		return 0
	}
	f.rest = f.rest[n:]
	return v
}

func (f *fields) bytes(n uint64) []byte {
	if n > uint64(len(f.rest)) {
		*f = fields{bad: true}
		return nil
	}
	if n == 0 {
		return nil
	}
	b := f.rest[:n:n]
	f.rest = f.rest[n:]
	return b
}

// torn reports whether an interrupted write explains why rest, the remainder of
// a segment from offset, does not start with a good group.
func torn(rest []byte, s salt, offset int64) bool {
	for at := alignment; at < len(rest); at += alignment {
		if _, err := decodeHead(rest[at:], s, offset+int64(at)); err == nil || isSeal(rest[at:], s, offset+int64(at)) {
			return false
		}
	}
	length, err := decodeHead(rest, s, offset)
	if err != nil {
		return errors.Is(err, errShort) || blank(rest[:headSize])
	}
	stored := rest[:groupSize(length)]
	for at := sectorSize - int(offset%sectorSize); at+sectorSize <= len(stored); at += sectorSize {
		if blank(stored[at : at+sectorSize]) {
			return true
		}
	}
	return blank(stored[len(stored)-minPadding:])
}

func blank(b []byte) bool { return bytes.Count(b, []byte{0}) == len(b) }
