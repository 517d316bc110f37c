package differential

import (
	"bytes"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
)

// maxTxnOps is the servers' --max-txn-ops: low, so that random transactions
// reach it.
const maxTxnOps = 8

func (g *generator) key() []byte {
	if g.oneIn(120) {
		return nil
	}
	return []byte(pick(g, "\x00", "a", "a\x00", "a/1", "a/2", "a/3", "aa", "b", "b/1", "b/2", "b\xff", "c", "c/1", "d", "\xff", "\xff\xff"))
}

// span is a key, a prefix, an open or closed range, or an inverted one.
func (g *generator) span() (key, end []byte) {
	switch key = g.key(); g.random.IntN(8) {
	case 0:
		return key, []byte{0}
	case 1:
		// Who may ask for an inverted range is a known difference.
		if end = g.key(); g.authOn && bytes.Compare(end, key) <= 0 {
			end = nil
		}
		return key, end
	case 2:
		return key, slices.Concat(key, []byte{0xff})
	case 3:
		return []byte("a"), []byte(pick(g, "b", "c", "\x00"))
	default:
		return key, nil
	}
}

func (g *generator) value() []byte {
	if g.oneIn(25) {
		return bytes.Repeat([]byte("compressible "), 100)
	}
	return []byte(pick(g, "", "1", "2", "3", "10"))
}

func (g *generator) leaseID() int64 { return pick[int64](g, 1, 1, 2, 2, 3, 1<<62, -7) }

// revision is near one of the ends of the history, or between them.
func (g *generator) revision() int64 {
	now := g.reference.revision
	switch g.random.IntN(12) {
	case 0, 1:
		return g.compacted + g.random.Int64N(3) - 1
	case 2, 3:
		return now + g.random.Int64N(3) - 1
	case 4:
		return pick[int64](g, -1, 0, 1)
	default:
		return now - g.random.Int64N(now-max(g.compacted, 0)+1)
	}
}

func (g *generator) sometimes(n int, value func() int64) int64 {
	if g.oneIn(n) {
		return value()
	}
	return 0
}

func (g *generator) put() *pb.PutRequest {
	r := &pb.PutRequest{Key: g.key(), PrevKv: g.oneIn(3), IgnoreValue: g.oneIn(20), IgnoreLease: g.oneIn(20), Lease: g.sometimes(6, g.leaseID)}
	if !r.IgnoreValue || g.oneIn(5) {
		r.Value = g.value()
	}
	return r
}

func (g *generator) rangeRequest() *pb.RangeRequest {
	r := &pb.RangeRequest{
		Revision:     g.sometimes(4, g.revision),
		Limit:        pick[int64](g, 0, 0, 0, 1, 2, 5, -1),
		Serializable: g.oneIn(4),
		KeysOnly:     g.oneIn(6),
		CountOnly:    g.oneIn(10),

		MinModRevision:    g.sometimes(12, g.revision),
		MaxModRevision:    g.sometimes(12, g.revision),
		MinCreateRevision: g.sometimes(12, g.revision),
		MaxCreateRevision: g.sometimes(12, g.revision),
	}
	if r.Key, r.RangeEnd = g.span(); g.oneIn(3) {
		r.Key, r.RangeEnd = []byte{0}, []byte{0}
	}
	if g.oneIn(3) {
		r.SortOrder = pb.RangeRequest_SortOrder(g.enum(3))
		r.SortTarget = pb.RangeRequest_SortTarget(g.enum(5))
	}
	return r
}

// streamRequest leaves out a sort target without an order. etcd sorts each chunk
// and goes on from its last key, so it repeats keys and miscounts them.
func (g *generator) streamRequest() *pb.RangeRequest {
	r := g.rangeRequest()
	if r.SortOrder == pb.RangeRequest_NONE {
		r.SortTarget = pb.RangeRequest_KEY
	}
	return r
}

// enum is one of an enum's values, or rarely one past them.
func (g *generator) enum(values int32) int32 {
	if g.oneIn(60) {
		return values
	}
	return g.random.Int32N(values)
}

func (g *generator) deleteRange() *pb.DeleteRangeRequest {
	r := &pb.DeleteRangeRequest{Key: g.key(), PrevKv: g.oneIn(2)}
	if g.oneIn(4) {
		r.Key, r.RangeEnd = g.span()
	}
	return r
}

func (g *generator) compare() *pb.Compare {
	// Only known values: Rung refuses others, which a later release might read differently.
	c := &pb.Compare{Result: pb.Compare_CompareResult(g.random.Int32N(4)), Target: pb.Compare_CompareTarget(g.random.Int32N(5))}
	c.Key, c.RangeEnd = g.span()
	// The operand is now and then of another kind than the target, or missing.
	operand := c.Target
	if g.oneIn(15) {
		operand = pb.Compare_CompareTarget(g.random.Int32N(6))
	}
	switch operand {
	case pb.Compare_VERSION:
		c.TargetUnion = &pb.Compare_Version{Version: g.random.Int64N(4)}
	case pb.Compare_CREATE:
		c.TargetUnion = &pb.Compare_CreateRevision{CreateRevision: g.sometimes(2, g.revision)}
	case pb.Compare_MOD:
		c.TargetUnion = &pb.Compare_ModRevision{ModRevision: g.sometimes(2, g.revision)}
	case pb.Compare_VALUE:
		c.TargetUnion = &pb.Compare_Value{Value: g.value()}
	case pb.Compare_LEASE:
		c.TargetUnion = &pb.Compare_Lease{Lease: g.sometimes(2, g.leaseID)}
	}
	return c
}

func (g *generator) txn(depth int) *pb.TxnRequest {
	r := &pb.TxnRequest{Success: g.branch(depth), Failure: g.branch(depth)}
	for range pick(g, 0, 1, 1, 2) {
		r.Compare = append(r.Compare, g.compare())
	}
	return r
}

func (g *generator) branch(depth int) (ops []*pb.RequestOp) {
	count := pick(g, 0, 1, 1, 2, 2, 3)
	if g.oneIn(60) {
		count = maxTxnOps + g.random.IntN(3) - 1
	}
	for range count {
		op := new(pb.RequestOp)
		switch n := g.random.IntN(200); {
		case n == 0: // an operation of no kind
		case n < 70:
			op.Request = &pb.RequestOp_RequestPut{RequestPut: g.put()}
		case n < 95:
			op.Request = &pb.RequestOp_RequestDeleteRange{RequestDeleteRange: g.deleteRange()}
		case n < 130 && depth > 0:
			op.Request = &pb.RequestOp_RequestTxn{RequestTxn: g.txn(depth - 1)}
		default:
			op.Request = &pb.RequestOp_RequestRange{RequestRange: g.rangeRequest()}
		}
		ops = append(ops, op)
	}
	return ops
}

// watcher returns the request for the nth watcher of a stream.
func (g *generator) watcher(nth int) *pb.WatchCreateRequest {
	r := &pb.WatchCreateRequest{StartRevision: g.sometimes(2, g.revision), PrevKv: g.oneIn(2), Fragment: g.oneIn(4)}
	r.Key, r.RangeEnd = g.span()
	if g.oneIn(3) {
		r.WatchId = int64(nth + g.random.IntN(2))
	}
	// Whether a compacted watcher's ID is free again is a matter of timing.
	if r.StartRevision > 0 && r.StartRevision < g.compacted {
		r.WatchId = int64(100 + nth)
	}
	for _, filter := range []pb.WatchCreateRequest_FilterType{pb.WatchCreateRequest_NOPUT, pb.WatchCreateRequest_NODELETE} {
		if g.oneIn(6) {
			r.Filters = append(r.Filters, filter)
		}
	}
	return r
}
