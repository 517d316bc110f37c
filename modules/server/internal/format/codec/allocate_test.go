package codec

import (
	"runtime"
	"testing"
	"weak"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"github.com/rungkv/rung/modules/server/internal/format/formattest"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
)

func TestOnlyAnEntryAliasesItsInput(t *testing.T) {
	for _, like := range types() {
		aliases := false
		for _, m := range formattest.Samples(like, 0) {
			encoded := compareEncoding(t, m)
			decoded := compareDecoding(t, like, encoded)
			clear(encoded)
			aliases = aliases || !proto.Equal(decoded, m)
		}
		if _, isEntry := like.(*recordpb.Entry); aliases != isEntry {
			t.Errorf("%T aliases its input: %t", like, aliases)
		}
	}
}

func TestAKeptPutHoldsOnlyItsOwnBytes(t *testing.T) {
	op := &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: &pb.PutRequest{Key: []byte("key"), Value: make([]byte, 100)}}}
	encoded := compareEncoding(t, &pb.TxnRequest{Success: []*pb.RequestOp{op, op}})
	txn := compareDecoding(t, new(pb.TxnRequest), encoded).(*pb.TxnRequest)
	kept, other := txn.Success[0].GetRequestPut(), txn.Success[1].GetRequestPut()
	key, value := kept.Key, kept.Value
	input, otherValue, message := weak.Make(&encoded[0]), weak.Make(&other.Value[0]), weak.Make(kept)

	runtime.GC()
	if input.Value() != nil || otherValue.Value() != nil || message.Value() != nil {
		t.Errorf("still held: the input %p, the other put %p, the message %p", input.Value(), otherValue.Value(), message.Value())
	}
	if _ = append(key, 1); value[0] != 0 {
		t.Error("appending to the key has changed the value")
	}
}
