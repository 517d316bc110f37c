package command

import (
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
)

var podKey = []byte("/registry/pods/default/web-5d78c9869d-x7k2p")

func smallPut() *recordpb.Command {
	return &recordpb.Command{Op: &recordpb.Command_Put{Put: &pb.PutRequest{Key: podKey, Value: make([]byte, 256)}}}
}

// update is the transaction with which Kubernetes replaces an object.
func update() *recordpb.Command {
	return &recordpb.Command{Op: &recordpb.Command_Txn{Txn: &pb.TxnRequest{
		Compare: []*pb.Compare{{Key: podKey, Target: pb.Compare_MOD, TargetUnion: &pb.Compare_ModRevision{ModRevision: 1 << 20}}},
		Success: []*pb.RequestOp{{Request: &pb.RequestOp_RequestPut{RequestPut: &pb.PutRequest{Key: podKey, Value: make([]byte, 2<<10)}}}},
		Failure: []*pb.RequestOp{{Request: &pb.RequestOp_RequestRange{RequestRange: &pb.RangeRequest{Key: podKey}}}},
	}}}
}

// measure runs step on a put and on an update.
func measure(b *testing.B, step func(*recordpb.Command, *recordpb.Envelope) error) {
	for name, c := range map[string]*recordpb.Command{"put": smallPut(), "update": update()} {
		b.Run(name, func(b *testing.B) {
			sealed, err := Seal(c)
			b.ReportAllocs()
			for err == nil && b.Loop() {
				err = step(c, sealed)
			}
			if err != nil {
				b.Fatal(err)
			}
		})
	}
}

func BenchmarkOpen(b *testing.B) {
	measure(b, func(_ *recordpb.Command, e *recordpb.Envelope) error {
		_, err := Open(e, first())
		return err
	})
}

func BenchmarkRestrictAndSeal(b *testing.B) {
	measure(b, func(c *recordpb.Command, _ *recordpb.Envelope) error {
		if err := Restrict(c, first()); err != nil {
			return err
		}
		_, err := Seal(c)
		return err
	})
}

func BenchmarkUnpack(b *testing.B) {
	p := &recordpb.Proposal{Member: 1, Boot: 1, Floor: 1000}
	for i := range uint64(32) {
		p.Envelopes = append(p.Envelopes, &recordpb.Envelope{Sequence: p.Floor + i, Command: make([]byte, 300)})
	}
	entry, err := Pack(p)
	b.ReportAllocs()
	for err == nil && b.Loop() {
		_, err = Unpack(entry)
	}
	if err != nil {
		b.Fatal(err)
	}
}
