package trail_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"github.com/rungkv/rung/modules/server/internal/cluster/mover/trail"
	st "github.com/rungkv/rung/modules/server/internal/cluster/source/sourcetest"
	"github.com/rungkv/rung/modules/server/internal/state/statetest"
)

const keys = "abcdefgh"

// randomTxn puts each key at most once, since both sides refuse any other.
func randomTxn(r *rand.Rand, unput *[]int, depth int) *pb.TxnRequest {
	branch := func() []*pb.RequestOp {
		var requests []proto.Message
		for range r.IntN(3) {
			switch kind := r.IntN(4); {
			case kind == 0 && depth > 0:
				requests = append(requests, randomTxn(r, unput, depth-1))
			case kind == 1:
				ends := []string{"", "", "\x00", string(keys[r.IntN(len(keys))])}
				requests = append(requests, st.Delete(string(keys[r.IntN(len(keys))]), ends[r.IntN(len(ends))]))
			case len(*unput) > 0:
				requests, *unput = append(requests, st.Put(string(keys[(*unput)[0]]), "")), (*unput)[1:]
			}
		}
		return st.Txn(requests...).Success
	}
	return &pb.TxnRequest{Success: branch(), Failure: branch()}
}

// runs lists the plain operations of each way through a transaction.
func runs(txn *pb.TxnRequest) (all [][]*pb.RequestOp) {
	for _, branch := range [][]*pb.RequestOp{txn.Success, txn.Failure} {
		sofar := [][]*pb.RequestOp{nil}
		for _, op := range branch {
			ways := [][]*pb.RequestOp{{op}}
			if nested := op.GetRequestTxn(); nested != nil {
				ways = runs(nested)
			}
			var longer [][]*pb.RequestOp
			for _, start := range sofar {
				for _, way := range ways {
					longer = append(longer, slices.Concat(start, way))
				}
			}
			sofar = longer
		}
		all = append(all, sofar...)
	}
	return all
}

// The store is the judge: with every key there, a put under a deletion changes its key twice.
func TestCheckReplayableRefusesExactlyWhatMayChangeAKeyTwice(t *testing.T) {
	n, verdicts := st.NewNode(t), map[bool]int{}
	var putAll []proto.Message
	for _, key := range keys {
		putAll = append(putAll, st.Put(string(key), ""))
	}
	changesTwice := func(run []*pb.RequestOp) bool {
		if len(run) < 2 {
			return false
		}
		n.Do(st.Txn(putAll...))
		revision := n.Keys.Cursor(n.Keys.Revision() + 1)
		n.Do(&pb.TxnRequest{Success: run})
		changed, err := revision.Take(t.Context())
		statetest.Check(t, err)
		distinct := map[string]bool{}
		for _, kv := range changed {
			distinct[string(kv.Key)] = true
		}
		return len(distinct) < len(changed)
	}
	for seed := range uint64(1000) {
		r := rand.New(rand.NewPCG(seed, 0))
		txn := randomTxn(r, new(r.Perm(len(keys))), 2)
		want := slices.ContainsFunc(runs(txn), changesTwice)
		if err := trail.CheckReplayable(txn); (err != nil) != want {
			t.Fatalf("seed %d: got %v for %v", seed, err, txn)
		}
		verdicts[want]++
	}
	if min(verdicts[true], verdicts[false]) < 50 {
		t.Fatalf("the transactions are too much alike: %v", verdicts)
	}
}
