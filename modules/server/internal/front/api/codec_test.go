package api

import (
	"bytes"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"
)

func TestAMessageOfAnySizeComesBackAndOutlivesItsBuffer(t *testing.T) {
	for _, size := range []int{0, 100, 2 << 10, 2 * freeReadBytes} {
		content := bytes.Repeat([]byte{'v'}, size)
		// Only the first has generated code.
		for _, sent := range []proto.Message{&pb.PutRequest{Value: content}, &pb.SnapshotResponse{Blob: content}} {
			releases := 0
			for _, v := range []any{sent, heldResponse{sent, func() { releases++ }}} {
				data, err := newCodec().Marshal(v)
				if err != nil {
					t.Fatal(err)
				}
				got := sent.ProtoReflect().New().Interface()
				err = newCodec().Unmarshal(data, got)
				clear(data[0].ReadOnlyData())
				data.Free()
				if err != nil || !proto.Equal(got, sent) {
					t.Errorf("%T of %d bytes, sent as %T, came back changed: %v", sent, size, v, err)
				}
			}
			if releases != 1 {
				t.Errorf("%T of %d bytes was released %d times", sent, size, releases)
			}
		}
	}
}
