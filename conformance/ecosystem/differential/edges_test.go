package differential

import (
	"bytes"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/rungkv/rung/conformance/ecosystem/internal/rig"
)

// edges are the steps that random requests do not reach: sizes, alarms, and the
// refusals of the Cluster and Maintenance services.
func edges() []step {
	const mebibyte = 1 << 20
	key, other := []byte("key"), []byte("other")
	put := &pb.PutRequest{Key: key}
	txn := func(op *pb.RequestOp) *pb.TxnRequest { return &pb.TxnRequest{Success: []*pb.RequestOp{op}} }
	alarm := func(action pb.AlarmRequest_AlarmAction, kind pb.AlarmType) step {
		return call{rpc: "Alarm", request: &pb.AlarmRequest{Action: action, MemberID: 7, Alarm: kind}}
	}
	return []step{
		call{rpc: "Put", request: &pb.PutRequest{Key: key, Value: make([]byte, 3*mebibyte/2)}},
		call{rpc: "Put", request: &pb.PutRequest{Key: key, Value: make([]byte, 3*mebibyte)}},
		call{rpc: "Put", request: &pb.PutRequest{Key: key, Value: bytes.Repeat([]byte("v"), mebibyte)}},
		call{rpc: "Put", request: &pb.PutRequest{Key: bytes.Repeat(other, 20000), Value: bytes.Repeat([]byte("w"), mebibyte)}},
		call{rpc: "RangeStream", request: &pb.RangeRequest{Key: key, RangeEnd: []byte{0}}},
		openWatch{stream: 1, watchers: []*pb.WatchCreateRequest{{Key: key, RangeEnd: []byte{0}, PrevKv: true, Fragment: true}}},
		call{rpc: "DeleteRange", request: &pb.DeleteRangeRequest{Key: key, RangeEnd: []byte{0}}},
		drainWatch(1),
		closeWatch(1),

		call{rpc: "LeaseGrant", request: &pb.LeaseGrantRequest{ID: 1, TTL: -1}},
		call{rpc: "LeaseGrant", request: &pb.LeaseGrantRequest{ID: 2, TTL: 1000}},
		call{rpc: "LeaseRevoke", request: &pb.LeaseRevokeRequest{}},
		call{rpc: "LeaseKeepAlive", request: &pb.LeaseKeepAliveRequest{}},

		call{rpc: "Put", request: put},
		alarm(pb.AlarmRequest_ACTIVATE, pb.AlarmType_NONE),
		alarm(pb.AlarmRequest_DEACTIVATE, pb.AlarmType_NOSPACE),
		alarm(pb.AlarmRequest_ACTIVATE, pb.AlarmType_NOSPACE),
		alarm(pb.AlarmRequest_ACTIVATE, pb.AlarmType_NOSPACE),
		alarm(pb.AlarmRequest_GET, pb.AlarmType_NONE),
		alarm(pb.AlarmRequest_GET, pb.AlarmType_CORRUPT),
		call{rpc: "Put", request: put},
		call{rpc: "Txn", request: txn(&pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: put}})},
		call{rpc: "Txn", request: txn(&pb.RequestOp{Request: &pb.RequestOp_RequestDeleteRange{RequestDeleteRange: &pb.DeleteRangeRequest{Key: key}}})},
		call{rpc: "LeaseGrant", request: &pb.LeaseGrantRequest{ID: 3, TTL: 1000}},
		call{rpc: "LeaseRevoke", request: &pb.LeaseRevokeRequest{ID: 2}},
		call{rpc: "Range", request: &pb.RangeRequest{Key: key, Revision: 5}},
		call{rpc: "Compact", request: &pb.CompactionRequest{Revision: 4, Physical: true}},
		alarm(pb.AlarmRequest_DEACTIVATE, pb.AlarmType_NOSPACE),
		call{rpc: "Put", request: put},

		call{rpc: "HashKV", request: &pb.HashKVRequest{Revision: 2}},
		call{rpc: "HashKV", request: &pb.HashKVRequest{Revision: 1000}},
		call{rpc: "MoveLeader", request: &pb.MoveLeaderRequest{TargetID: 7}},
		call{rpc: "MemberAdd", request: &pb.MemberAddRequest{PeerURLs: []string{"not a URL"}}},
		call{rpc: "MemberUpdate", request: &pb.MemberUpdateRequest{ID: 7, PeerURLs: []string{"http://127.0.0.1:1"}}},
		call{rpc: "MemberPromote", request: &pb.MemberPromoteRequest{ID: 7}},
		call{rpc: "MemberRemove", request: &pb.MemberRemoveRequest{ID: 7}},
		call{rpc: "Downgrade", request: &pb.DowngradeRequest{Version: "foo"}},
		call{rpc: "Downgrade", request: &pb.DowngradeRequest{Version: "3.8"}},
	}
}

func TestEdges(t *testing.T) {
	var script []exchange
	reference := dial(t, serve(t, rig.Etcd, 1))
	for _, next := range edges() {
		script = append(script, exchange{next, takeStep(t, reference, next)})
	}
	rig.Each(t, func(t *testing.T, subject rig.Subject) {
		for _, difference := range replay(t, dial(t, serve(t, subject, 1)), script) {
			t.Error(difference)
		}
	})
}
