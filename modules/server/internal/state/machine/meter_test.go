package machine

import (
	"bytes"
	"errors"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/format/command"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/state/membership"
)

const (
	largeValue = 1 << 20
	rewrites   = 40
)

// withLargeValue returns a member whose key "k" is large, at revision 2.
func withLargeValue(t *testing.T) *fixture {
	r, c := newFixture(t), put("k")
	c.GetPut().Value = make([]byte, largeValue)
	if err := r.apply(1, c); err != nil {
		t.Fatal(err)
	}
	return r
}

func rewrite() *recordpb.Command {
	c := put("k")
	c.GetPut().IgnoreValue = true
	return c
}

// oneEntry packs the first commands, and many copies of the last, into one entry.
func (r *fixture) oneEntry(member consensus.ID, commands ...*recordpb.Command) []consensus.Entry {
	p := &recordpb.Proposal{Member: uint64(member), Boot: 1, Floor: 1}
	for i := range len(commands) - 1 + rewrites {
		e := must(command.Seal(commands[min(i, len(commands)-1)]))
		e.Sequence = uint64(i + 2)
		p.Envelopes = append(p.Envelopes, e)
	}
	return []consensus.Entry{{Index: r.Position().Index + 1, Term: 1, Command: must(command.Pack(p))}}
}

func TestABatchIsBoundedByItsEffects(t *testing.T) {
	read := &pb.RequestOp{Request: &pb.RequestOp_RequestRange{RequestRange: &pb.RangeRequest{Key: []byte("k")}}}
	for name, c := range map[string]*recordpb.Command{
		"writes":    rewrite(),
		"responses": {Op: &recordpb.Command_Txn{Txn: &pb.TxnRequest{Success: []*pb.RequestOp{read}}}},
	} {
		r := withLargeValue(t)
		answered, largest := 0, 0
		r.local.Resolve = func(outcomes []command.Outcome) {
			results := 0
			for _, o := range outcomes {
				if o.Err == nil {
					results++
				}
			}
			answered, largest = answered+results, max(largest, results)
		}
		if err := r.Apply(r.oneEntry(r.local.Member, c)); err != nil {
			t.Fatal(err)
		}
		if answered != rewrites || largest > maxBatchBytes/largeValue || r.Position().Index != 3 {
			t.Errorf("%s: %d commands answered, up to %d in a batch, and the position is %d", name, answered, largest, r.Position().Index)
		}
	}
}

func TestAnEntryThatWasLeftMidwayTakesEffectOnce(t *testing.T) {
	stopped := withLargeValue(t)
	entry := stopped.oneEntry(stopped.other, rewrite())
	stopped.Interrupt()
	err := stopped.Apply(entry)
	if revision := stopped.parts.Keys.Revision(); !errors.Is(err, errClosed) || revision <= 2 || revision >= 2+rewrites || stopped.Position().Index != 2 {
		t.Fatalf("stopped with %v at revision %d and index %d", err, revision, stopped.Position().Index)
	}

	// A snapshot holds the same rows as a restart would find.
	var stream bytes.Buffer
	captured, resumed := must(stopped.Snapshot()), newFixture(t)
	must(captured.WriteTo(&stream))
	if err := errors.Join(captured.Close(), must(resumed.Stage(&stream)).Install(), resumed.Apply(entry)); err != nil {
		t.Fatal(err)
	}
	resumed.expectRevision(2 + rewrites)
}

func TestAnEntryThatRemovesItsOwnMemberIsAppliedWhole(t *testing.T) {
	r := withLargeValue(t)
	remove := &recordpb.Command{Op: &recordpb.Command_Cluster{Cluster: membership.Remove(r.other)}}
	if err := r.Apply(r.oneEntry(r.other, remove, rewrite())); err != nil {
		t.Fatal(err)
	}
	r.expectRevision(2 + rewrites)
}
