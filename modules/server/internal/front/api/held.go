package api

import (
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"
)

// heldResponse is a response whose memory counts until sent is called.
type heldResponse struct {
	proto.Message
	sent func()
}

// Marshal gives a heldResponse a buffer that reports when gRPC is done with it.
// It takes a mem.BufferSlice for a message that is already encoded.
func (c codec) Marshal(v any) (mem.BufferSlice, error) {
	if encoded, ok := v.(mem.BufferSlice); ok {
		return encoded, nil
	}
	held, isHeld := v.(heldResponse)
	if !isHeld {
		return c.CodecV2.Marshal(v)
	}
	size := proto.Size(held.Message)
	if size <= freeReadBytes {
		defer held.sent()
		return c.CodecV2.Marshal(held.Message)
	}
	pool := reportingPool{mem.DefaultBufferPool(), held.sent}
	buffer := pool.Get(size)
	if _, err := (proto.MarshalOptions{UseCachedSize: true}).MarshalAppend((*buffer)[:0], held.Message); err != nil {
		pool.Put(buffer)
		return nil, err
	}
	return mem.BufferSlice{mem.NewBuffer(buffer, pool)}, nil
}

type reportingPool struct {
	mem.BufferPool
	returned func()
}

func (p reportingPool) Put(buffer *[]byte) {
	p.BufferPool.Put(buffer)
	p.returned()
}
