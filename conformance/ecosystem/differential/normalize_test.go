package differential

import (
	"bytes"
	"cmp"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"
)

// normalize removes from a response what differs between two runs of etcd
// itself. Of an identity or a token it keeps only whether it is set.
func normalize(response proto.Message) proto.Message {
	_ = protorange.Range(response.ProtoReflect(), func(path protopath.Values) error {
		if m, ok := path.Index(-1).Value.Interface().(interface{ Interface() proto.Message }); ok {
			normalizePart(m.Interface())
		}
		return nil
	})
	return response
}

func normalizePart(part proto.Message) {
	switch m := part.(type) {
	case *pb.ResponseHeader:
		m.ClusterId, m.MemberId, m.RaftTerm = min(m.ClusterId, 1), min(m.MemberId, 1), min(m.RaftTerm, 1)
	case *pb.RangeResponse:
		// etcd 3.7 leaves the lease out of a read of keys only. Rung does as etcd 3.6.
		for _, kv := range m.Kvs {
			if len(kv.Value) == 0 {
				kv.Lease = 0
			}
		}
	case *pb.AuthenticateResponse:
		if m.Token != "" {
			m.Token = "token"
		}
	case *pb.LeaseTimeToLiveResponse:
		// Time passes, and a change of leader adds an election timeout.
		if m.TTL > 0 && m.GrantedTTL-m.TTL > -5 && m.GrantedTTL-m.TTL < 300 {
			m.TTL = m.GrantedTTL
		}
		slices.SortFunc(m.Keys, bytes.Compare)
	case *pb.LeaseLeasesResponse:
		slices.SortFunc(m.Leases, func(a, b *pb.LeaseStatus) int { return cmp.Compare(a.ID, b.ID) })
	}
}
