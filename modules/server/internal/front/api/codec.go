package api

import (
	"fmt"

	"google.golang.org/grpc/encoding"
	grpcproto "google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"

	"github.com/rungkv/rung/modules/server/internal/format/codec"
)

// buffers has a size for each power of two from 2 KiB to 2 MiB. A pool clears the whole of
// a buffer that it hands out, and gRPC's own has none between 32 KiB and 1 MiB.
var buffers, _ = mem.NewBinaryTieredBufferPool(11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21) // fails only for a size beyond an int

// grpcCodec is gRPC's protobuf codec, except that it uses generated code and drops
// unknown fields. In the log they would mean nothing to this release and something
// to a later one.
type grpcCodec struct{ encoding.CodecV2 }

func newCodec() grpcCodec { return grpcCodec{encoding.GetCodecV2(grpcproto.Name)} }

// Codec returns the codec of a server with [Transport.ServerOptions]. Besides protocol buffers,
// it encodes a mem.BufferSlice, which it takes over, and decodes into a *mem.BufferSlice, as they are.
func Codec() encoding.CodecV2 { return newCodec() }

// Marshal takes a mem.BufferSlice for a message that is already encoded.
func (c grpcCodec) Marshal(v any) (mem.BufferSlice, error) {
	switch v := v.(type) {
	case mem.BufferSlice:
		return v, nil
	case heldResponse:
		return v.marshal()
	case proto.Message:
		return marshal(v, codec.Size(v), buffers)
	}
	return c.CodecV2.Marshal(v)
}

// marshal encodes a message of a known size. A small one takes no buffer from the pool.
func marshal(m proto.Message, size int, pool mem.BufferPool) (mem.BufferSlice, error) {
	if mem.IsBelowBufferPoolingThreshold(size) {
		encoded := make(mem.SliceBuffer, size)
		if err := codec.MarshalInto(encoded, m); err != nil {
			return nil, err
		}
		return mem.BufferSlice{encoded}, nil
	}
	buffer := pool.Get(size)
	if err := codec.MarshalInto(*buffer, m); err != nil {
		pool.Put(buffer)
		return nil, err
	}
	return mem.BufferSlice{mem.NewBuffer(buffer, pool)}, nil
}

func (grpcCodec) Unmarshal(data mem.BufferSlice, v any) error {
	if encoded, wanted := v.(*mem.BufferSlice); wanted {
		data.Ref()
		*encoded = data
		return nil
	}
	message, ok := v.(proto.Message)
	if !ok {
		return fmt.Errorf("%T is not a protocol buffer", v)
	}
	buffer := data.MaterializeToBuffer(buffers)
	defer buffer.Free()
	return codec.Unmarshal(buffer.ReadOnlyData(), message)
}
