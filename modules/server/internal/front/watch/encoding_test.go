package watch

import (
	"bytes"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/protobuf/proto"

	"github.com/rungkv/rung/modules/server/internal/state/mvcc"
)

func keyValueOf(s mvcc.KeyState) *mvccpb.KeyValue {
	if s.Key == nil {
		return nil
	}
	return &mvccpb.KeyValue{Key: s.Key, Value: s.Value, CreateRevision: s.CreateRevision, ModRevision: s.ModRevision, Version: s.Version, Lease: s.Lease}
}

func TestEncodingIsThatOfTheProtobufRuntime(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	number := func() int64 { return []int64{0, 1, 127, 128, -1, math.MaxInt64}[random.IntN(6)] }
	text := func(letter byte) []byte {
		return bytes.Repeat([]byte{letter}, []int{0, 1, 100, 128, sharedValueBytes - 1, sharedValueBytes, 1 << 14}[random.IntN(7)])
	}
	state := func() mvcc.KeyState {
		return mvcc.KeyState{Key: append(text('k'), 0), Value: text('v'), CreateRevision: number(), ModRevision: number(), Version: number(), Lease: number()}
	}
	for i := range 2000 {
		m := message{now: state()}
		if i%2 == 0 {
			m.before = state()
		}
		event := &mvccpb.Event{Kv: keyValueOf(m.now), PrevKv: keyValueOf(m.before)}
		if m.now.Version == 0 {
			event.Type = mvccpb.Event_DELETE
		}
		want, err := proto.Marshal(&pb.WatchResponse{Events: []*mvccpb.Event{event}})
		alone := m.encode()
		if err != nil || alone.size != len(want) || !bytes.Equal(slices.Concat(alone.pieces...), want) || !bytes.Equal(m.append(nil), want) {
			t.Fatalf("the encoding of %.200s differs: %v", event, err)
		}
	}
}

func BenchmarkEncoding(b *testing.B) {
	for name, size := range map[string]int{"copied": sharedValueBytes - 1, "shared": sharedValueBytes} {
		s := mvcc.KeyState{Key: make([]byte, 40), Value: make([]byte, size), CreateRevision: 1, ModRevision: 2, Version: 2}
		b.Run(name, func(b *testing.B) {
			for m := (message{s, s}); b.Loop(); {
				m.encode()
			}
		})
	}
}
