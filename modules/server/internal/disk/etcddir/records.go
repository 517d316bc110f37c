package etcddir

import (
	"bufio"
	"encoding/binary"
	"hash/crc32"
	"io"
	"iter"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
)

// message is a protobuf message. Those of etcd's WAL are not in its API module, and only a
// few fields matter here. A field that is absent, or follows a malformed one, is zero.
type message []byte

func (m message) field(want protowire.Number, wantKind protowire.Type) []byte {
	for len(m) > 0 {
		number, kind, size := protowire.ConsumeField(m)
		if size < 0 {
			break
		}
		if _, _, tagSize := protowire.ConsumeTag(m); number == want && kind == wantKind {
			return m[tagSize:size]
		}
		m = m[size:]
	}
	return nil
}

func (m message) number(field protowire.Number) uint64 {
	n, _ := protowire.ConsumeVarint(m.field(field, protowire.VarintType))
	return n
}

func (m message) bytes(field protowire.Number) message {
	b, _ := protowire.ConsumeBytes(m.field(field, protowire.BytesType))
	return b
}

// The fields that are read, by message.
const (
	recordKind, recordSum, recordData = 1, 2, 3
	metadataMember, metadataCluster   = 1, 2
	entryTerm, entryIndex, entryData  = 2, 3, 4
	stateTerm, stateVote              = 1, 2
	snapshotIndex                     = 1
	confChangeContext                 = 4

	// A request sets the cluster version with a message of its own, or in etcd 3.5 as a key of the v2 store.
	requestSetVersion, setVersionValue = 1300, 1
	requestV2, v2Path, v2Value         = 2, 3, 4
)

type kind uint64

const (
	metadataRecord kind = iota + 1
	entryRecord
	stateRecord
	sumRecord
	snapshotRecord
	// brokenRecord stands for one that is torn or damaged. Nothing follows it.
	brokenRecord kind = 0
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// records visits a WAL file of a size. Each message is valid until the next.
//
// A record follows 8 bytes that hold its length, and in the highest the length of its padding.
// Its checksum covers the data of all records so far. Zeros follow the last.
func records(file io.Reader, size int64) iter.Seq2[kind, message] {
	return func(yield func(kind, message) bool) {
		var (
			r      = bufio.NewReaderSize(file, 64<<10)
			header [8]byte
			frame  []byte
			sum    uint32
		)
		for {
			_, err := io.ReadFull(r, header[:])
			lengths := binary.LittleEndian.Uint64(header[:])
			if err == io.EOF || err == nil && lengths == 0 {
				return
			}
			length, padding := lengths&(1<<56-1), lengths>>56&7
			if err != nil || length > uint64(size) {
				break
			}
			frame = slices.Grow(frame[:0], int(length+padding))[:length+padding]
			if _, err := io.ReadFull(r, frame); err != nil {
				break
			}
			record := message(frame[:length])
			k, claimed, data := kind(record.number(recordKind)), uint32(record.number(recordSum)), record.bytes(recordData)
			if k == sumRecord {
				sum = claimed
				continue
			}
			if sum = crc32.Update(sum, castagnoli, data); sum != claimed || k == brokenRecord {
				break
			}
			if !yield(k, data) {
				return
			}
		}
		yield(brokenRecord, nil)
	}
}
