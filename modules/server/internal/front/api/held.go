package api

import (
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"

	"github.com/rungkv/rung/modules/server/internal/format/codec"
)

// heldResponse is a response whose memory counts until sent is called.
type heldResponse struct {
	proto.Message
	sent func()
}

// marshal gives a large response a buffer that reports when gRPC is done with it.
func (h heldResponse) marshal() (mem.BufferSlice, error) {
	size := codec.Size(h.Message)
	if size <= freeReadBytes {
		defer h.sent()
		return marshal(h.Message, size, buffers)
	}
	return marshal(h.Message, size, reportingPool{buffers, h.sent})
}

type reportingPool struct {
	mem.BufferPool
	returned func()
}

func (p reportingPool) Put(buffer *[]byte) {
	p.BufferPool.Put(buffer)
	p.returned()
}
