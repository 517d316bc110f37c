package bbolt

import "encoding/binary"

// The layout of version 2 of bbolt's file, in the machine's byte order.
const (
	pageHeaderSize, elementSize, bucketHeaderSize = 16, 16, 16

	branchPage, leafPage, freelistPage = 0x01, 0x02, 0x10
	holdsBucket                        = 0x01

	metaRoot, metaFreelist, metaPages, metaTransaction, metaChecksum, metaSize = 16, 32, 40, 48, 56, 64
)

var native = binary.NativeEndian

type pageID uint64

// page is a page with its overflow. Reading outside it panics, which an audit
// reports as damage.
type page []byte

func (p page) id() pageID       { return pageID(native.Uint64(p)) }
func (p page) kind() uint16     { return native.Uint16(p[8:]) }
func (p page) count() int       { return int(native.Uint16(p[10:])) }
func (p page) overflow() pageID { return pageID(native.Uint32(p[12:])) }

func (p page) branch(i int) (key []byte, child pageID) {
	e := p[pageHeaderSize+i*elementSize:]
	return e[native.Uint32(e):][:native.Uint32(e[4:])], pageID(native.Uint64(e[8:]))
}

func (p page) leaf(i int) (flags uint32, key, value []byte) {
	e := p[pageHeaderSize+i*elementSize:]
	data, keySize := e[native.Uint32(e[4:]):], native.Uint32(e[8:])
	return native.Uint32(e), data[:keySize], data[keySize:][:native.Uint32(e[12:])]
}
