package codec

import (
	"fmt"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/protobuf/proto"
)

// BenchmarkMarshalRange sizes and encodes a page of 500 keys into a reused buffer,
// as the server does.
func BenchmarkMarshalRange(b *testing.B) {
	for _, valueBytes := range []int{256, 2048} {
		page := &pb.RangeResponse{Header: &pb.ResponseHeader{ClusterId: 1 << 63, MemberId: 1 << 63, Revision: 1 << 21, RaftTerm: 2}, Count: 500}
		for i := range page.Count {
			page.Kvs = append(page.Kvs, &mvccpb.KeyValue{
				Key: fmt.Appendf(nil, "/registry/pods/default/web-%d", i), Value: make([]byte, valueBytes),
				CreateRevision: 1<<19 + i, ModRevision: 1<<20 + i, Version: 3,
			})
		}
		buffer := make([]byte, Size(page))
		for name, marshal := range map[string]func() error{
			"generated": func() error { return MarshalInto(buffer[:Size(page)], page) },
			"runtime": func() error {
				_, err := proto.MarshalOptions{UseCachedSize: true}.MarshalAppend(buffer[:0:proto.Size(page)], page)
				return err
			},
		} {
			b.Run(fmt.Sprintf("%dB/%s", valueBytes, name), func(b *testing.B) {
				b.ReportAllocs()
				for b.Loop() {
					if err := marshal(); err != nil {
						b.Fatal(err)
					}
				}
			})
		}
	}
}
