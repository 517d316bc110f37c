package codec

import "google.golang.org/protobuf/encoding/protowire"

// A field's tag is its number, shifted left by three bits, and one of these.
const (
	wireVarint  = uint64(protowire.VarintType)
	wireFixed64 = uint64(protowire.Fixed64Type)
	wireBytes   = uint64(protowire.BytesType)
)

type integer interface {
	~int32 | ~int64 | ~uint32 | ~uint64
}

// The size functions give the length of a value without its tag.

func sizeBool(bool) int                         { return 1 }
func sizeVarint[T integer](v T) int             { return protowire.SizeVarint(uint64(v)) }
func sizeFixed64[T integer](T) int              { return 8 }
func sizeDelimited(content int) int             { return protowire.SizeBytes(content) }
func sizeString(v string) int                   { return sizeDelimited(len(v)) }
func sizeBytes(v []byte) int                    { return sizeDelimited(len(v)) }
func sizePackedFixed64[T integer](list []T) int { return sizeDelimited(8 * len(list)) }

func sizePackedVarint[T integer](list []T) int {
	content := 0
	for _, v := range list {
		content += sizeVarint(v)
	}
	return sizeDelimited(content)
}
