package mvcc

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/protobuf/proto"

	"github.com/rungkv/rung/modules/server/internal/disk/backendtest"
	"github.com/rungkv/rung/modules/server/internal/format/tables"
)

// trial runs one seed's requests against the store and the model.
type trial struct {
	*fixture
	rand  *rand.Rand
	model *model
	// twin gets the same commands, but answers none, compresses nothing and
	// removes compacted rows only at the end.
	twin *fixture
	// recentOdds is how many of 8 commands store recent changes.
	recentOdds int
}

func newTrial(t *testing.T, seed, stream uint64) *trial {
	return &trial{newFixture(t), rand.New(rand.NewPCG(seed, stream)), &model{revision: 1, compacted: -1}, newFixture(t), []int{0, 8, 7, 4}[seed%4]}
}

func TestAgreesWithModel(t *testing.T) {
	for seed := range uint64(12) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			tr := newTrial(t, seed, 0)
			for range 100 {
				tr.write(func(w *Writer) {
					tr.twin.write(func(twin *Writer) {
						for range 1 + tr.rand.IntN(6) {
							tr.command(w, twin)
						}
					})
				})
				tr.disturb()
				tr.read()
			}
			tr.finish()
		})
	}
}

func (tr *trial) oneIn(n int) bool { return tr.rand.IntN(n) == 0 }

func pick[T any](tr *trial, choices ...T) T { return choices[tr.rand.IntN(len(choices))] }

func (tr *trial) key() []byte {
	key := pick(tr, "a", "b", "c", "\xff")
	if tr.oneIn(3) {
		key += strings.Repeat("x", pick(tr, stemSize-2, stemSize-1, stemSize, 5000))
	}
	return []byte(key + pick(tr, "", "\x00", "a", "z"))
}

func (tr *trial) rangeEnd(oneIn int) []byte {
	if !tr.oneIn(oneIn) {
		return nil
	}
	return pick(tr, tr.key(), tr.key(), []byte{0})
}

func (tr *trial) value() []byte {
	return bytes.Repeat([]byte{byte(tr.rand.IntN(3))}, pick(tr, 0, 1, 300))
}

// revision is sometimes compacted, and sometimes in the future.
func (tr *trial) revision() int64 {
	low := max(1, tr.model.compacted-1)
	return low + tr.rand.Int64N(tr.model.revision+2-low)
}

func (tr *trial) maybeRevision(oneIn int) int64 {
	if tr.oneIn(oneIn) {
		return tr.revision()
	}
	return 0
}

func (tr *trial) rangeRequest() *pb.RangeRequest {
	req := &pb.RangeRequest{
		Key: tr.key(), RangeEnd: pick(tr, tr.rangeEnd(1), tr.rangeEnd(2)), Revision: tr.maybeRevision(2),
		Limit: pick[int64](tr, 0, 1, 3, 20), KeysOnly: tr.oneIn(4), CountOnly: tr.oneIn(8),
	}
	if tr.oneIn(2) {
		req.SortOrder, req.SortTarget = pb.RangeRequest_SortOrder(tr.rand.IntN(3)), pb.RangeRequest_SortTarget(tr.rand.IntN(5))
		req.MinModRevision, req.MaxModRevision = tr.maybeRevision(6), tr.maybeRevision(6)
		req.MinCreateRevision, req.MaxCreateRevision = tr.maybeRevision(6), tr.maybeRevision(6)
	}
	return req
}

func (tr *trial) putRequest() *pb.PutRequest {
	return &pb.PutRequest{
		Key: tr.key(), Value: tr.value(), Lease: pick[int64](tr, 0, 0, 0, 0, 1, 1, -1, missingLease),
		PrevKv: tr.oneIn(2), IgnoreValue: tr.oneIn(10), IgnoreLease: tr.oneIn(10),
	}
}

func (tr *trial) deleteRequest() *pb.DeleteRangeRequest {
	return &pb.DeleteRangeRequest{Key: tr.key(), RangeEnd: tr.rangeEnd(6), PrevKv: tr.oneIn(2)}
}

func (tr *trial) compare() *pb.Compare {
	c := pick(tr,
		&pb.Compare{Target: pb.Compare_VERSION, TargetUnion: &pb.Compare_Version{Version: tr.rand.Int64N(3)}},
		&pb.Compare{Target: pb.Compare_CREATE, TargetUnion: &pb.Compare_CreateRevision{CreateRevision: tr.maybeRevision(2)}},
		&pb.Compare{Target: pb.Compare_MOD, TargetUnion: &pb.Compare_ModRevision{ModRevision: tr.maybeRevision(2)}},
		&pb.Compare{Target: pb.Compare_VALUE, TargetUnion: &pb.Compare_Value{Value: tr.value()}},
		&pb.Compare{Target: pb.Compare_LEASE, TargetUnion: &pb.Compare_Lease{Lease: tr.rand.Int64N(2)}},
	)
	c.Key, c.RangeEnd, c.Result = tr.key(), tr.rangeEnd(3), pb.Compare_CompareResult(tr.rand.IntN(4))
	return c
}

func (tr *trial) txnRequest(depth int, writes bool) *pb.TxnRequest {
	req := new(pb.TxnRequest)
	for range tr.rand.IntN(3) {
		req.Compare = append(req.Compare, tr.compare())
	}
	for range tr.rand.IntN(8) {
		op := &pb.RequestOp{Request: &pb.RequestOp_RequestRange{RequestRange: tr.rangeRequest()}}
		switch n := tr.rand.IntN(7); {
		case n == 0 && depth > 0:
			op.Request = &pb.RequestOp_RequestTxn{RequestTxn: tr.txnRequest(depth-1, writes)}
		case n == 1 && writes:
			op.Request = &pb.RequestOp_RequestDeleteRange{RequestDeleteRange: tr.deleteRequest()}
		case n > 2 && writes:
			op.Request = &pb.RequestOp_RequestPut{RequestPut: tr.putRequest()}
		}
		branch := pick(tr, &req.Success, &req.Failure)
		*branch = append(*branch, op)
	}
	return req
}

func (tr *trial) expect(req, got proto.Message, gotErr error, want proto.Message, wantErr error) {
	tr.t.Helper()
	if !errors.Is(gotErr, wantErr) || wantErr == nil && !proto.Equal(got, want) {
		report := fmt.Sprintf("request %v\n got %v, %v\nwant %v, %v", req, got, gotErr, want, wantErr)
		tr.t.Fatal(strings.ReplaceAll(report, strings.Repeat("x", 100), "~"))
	}
}

func (tr *trial) command(w, twin *Writer) {
	m := tr.model
	m.base = m.revision
	opts, quiet := Options{Compress: tr.oneIn(2), LeaseExists: leaseExists}, Options{Unanswered: true, LeaseExists: leaseExists}
	w.RecentChanges = tr.rand.IntN(8) < tr.recentOdds
	if tr.oneIn(8) {
		w.held = maxHeldBytes - tr.rand.IntN(4*heldOverhead) // as if the command were large
	}
	var err, twinErr error
	switch n := tr.rand.IntN(40); {
	case n < 20:
		req := tr.putRequest()
		var got, want *pb.PutResponse
		wantErr := m.checkPut(req)
		if wantErr == nil {
			want = m.put(req)
		}
		got, err = w.Put(req, opts)
		_, twinErr = twin.Put(req, quiet)
		tr.expect(req, got, err, want, wantErr)
	case n < 24:
		req := tr.deleteRequest()
		var got *pb.DeleteRangeResponse
		got, err = w.DeleteRange(req, opts)
		_, twinErr = twin.DeleteRange(req, quiet)
		tr.expect(req, got, err, m.deleteRange(req), nil)
	case n < 37:
		req := tr.txnRequest(2, true)
		var got *pb.TxnResponse
		got, err = w.Txn(req, opts)
		_, twinErr = twin.Txn(req, quiet)
		want, wantErr := m.txn(req)
		tr.expect(req, got, err, want, wantErr)
	case n < 38:
		id := pick[int64](tr, 1, -1)
		check(tr.t, errors.Join(w.DeleteLeaseKeys(id), twin.DeleteLeaseKeys(id)))
		for _, key := range m.leaseKeys(id) {
			m.record(&mvccpb.KeyValue{Key: key})
		}
	default:
		req := &pb.CompactionRequest{Revision: pick(tr, tr.revision(), tr.revision(), m.revision)}
		_, err = w.Compact(req)
		_, twinErr = twin.Compact(req)
		if valid := req.Revision > m.compacted && req.Revision <= m.revision; valid != (err == nil) {
			tr.t.Fatalf("compacting %d..%d at %d: %v", m.compacted, m.revision, req.Revision, err)
		} else if valid {
			m.compacted = req.Revision
		}
	}
	if !errors.Is(twinErr, err) || w.Revision() != m.revision || twin.Revision() != m.revision {
		tr.t.Fatalf("revisions %d and %d, want %d; errors %v and %v", w.Revision(), twin.Revision(), m.revision, err, twinErr)
	}
}

// disturb does something that must change no answer.
func (tr *trial) disturb() {
	switch tr.rand.IntN(16) {
	case 0, 1:
		check(tr.t, tr.Load(tr.backend))
	case 2:
		tr.runCompaction(1)
	case 3:
		tr.runCompaction(toTheEnd)
	case 4:
		tr.decompressAll()
	case 5:
		if tr.recentOdds < 8 {
			tr.lowerAll(tables.Keys, DropRecent)
		}
	case 6:
		dropped := errors.New("dropped")
		if err := tr.update(func(w *Writer) error { tr.put(w, string(tr.key()), "lost"); return dropped }); !errors.Is(err, dropped) {
			tr.t.Fatal(err)
		}
	}
}

func (tr *trial) read() {
	ctx, m := tr.t.Context(), tr.model
	m.base = m.revision
	for range 6 {
		req := tr.rangeRequest()
		want, wantErr := m.rangeKeys(req)
		got, err := tr.Range(ctx, req)
		tr.expect(req, got, err, want, wantErr)
		if req.SortOrder == pb.RangeRequest_NONE && !hasFilters(req) {
			merged := new(pb.RangeResponse)
			err = tr.RangeStream(ctx, req, func(chunk *pb.RangeResponse) error { proto.Merge(merged, chunk); return nil })
			tr.expect(req, merged, err, want, wantErr)
		}
	}
	txn := tr.txnRequest(1, false)
	got, err := tr.Txn(ctx, txn)
	want, wantErr := m.txn(txn)
	tr.expect(txn, got, err, want, wantErr)

	id := pick[int64](tr, 1, -1)
	var keys [][]byte
	if err := tr.LeaseKeys(id, func(key []byte) bool { keys = append(keys, bytes.Clone(key)); return true }); err != nil || !slices.EqualFunc(keys, m.leaseKeys(id), bytes.Equal) {
		tr.t.Fatalf("lease %d has the keys %.10q, %v; want %.10q", id, keys, err, m.leaseKeys(id))
	}
	tr.readEvents(&pb.WatchCreateRequest{Key: tr.key(), RangeEnd: tr.rangeEnd(2), StartRevision: max(tr.revision(), m.compacted)})
	if at := max(m.compacted, min(tr.revision(), m.revision)); tr.hash(at) != tr.twin.hash(at) {
		tr.t.Fatalf("hashes differ at %d", at)
	}
}

func (tr *trial) readEvents(req *pb.WatchCreateRequest) {
	got := new(pb.WatchResponse)
	span := NewSpan(req.Key, req.RangeEnd)
	changes, err := tr.Changed(span, req.StartRevision)
	check(tr.t, err)
	var memory EventMemory
	for next := changes.First; next <= changes.Last; {
		query := spanEvents(span, next, tr.oneIn(2))
		query.Memory = pick(tr, nil, &memory)
		page, err := tr.Events(tr.t.Context(), query)
		check(tr.t, err)
		for _, e := range page.Events {
			if e.Revision() > changes.Last {
				tr.t.Fatalf("a change at %d is outside %+v", e.Revision(), changes)
			}
			previous, err := tr.Previous(e)
			check(tr.t, err)
			event := &mvccpb.Event{Kv: e.KeyValue()}
			if p := previous; p.Key != nil {
				event.PrevKv = &mvccpb.KeyValue{Key: p.Key, Value: p.Value, CreateRevision: p.CreateRevision, ModRevision: p.ModRevision, Version: p.Version, Lease: p.Lease}
			}
			got.Events = append(got.Events, proto.CloneOf(event))
		}
		memory.Reset()
		next = page.Next
	}
	tr.expect(req, got, nil, &pb.WatchResponse{Events: tr.model.events(req.Key, req.RangeEnd, req.StartRevision)}, nil)
}

// finish restores a backup of the twin, which still has every row, and checks
// that all three stores end with exactly the rows that the model retains.
func (tr *trial) finish() {
	restored := backendtest.New()
	importer, exported := NewImporter(restored), new(pb.RangeResponse)
	check(tr.t, Export(tr.t.Context(), tr.twin.current.Get().src, func(c Change) error {
		kv := proto.CloneOf(c.KV)
		kv.ModRevision = c.Revision
		exported.Kvs = append(exported.Kvs, kv)
		return importer.Add(c)
	}))
	tr.expect(nil, exported, nil, &pb.RangeResponse{Kvs: tr.model.retained()}, nil)
	_, err := importer.Finish(tr.Revision(), tr.CompactRevision())
	check(tr.t, err)

	want := tr.hash(0)
	for _, f := range []*fixture{tr.fixture, tr.twin, openFixture(tr.t, restored)} {
		f.runCompaction(toTheEnd)
		check(tr.t, f.audit())
		if rows := len(f.rows(tables.History)); rows != len(exported.Kvs) || f.hash(0) != want {
			tr.t.Fatalf("%d rows with hash %x, want %d with %x", rows, f.hash(0), len(exported.Kvs), want)
		}
		tr.fixture = f
		for range 5 {
			tr.read()
		}
	}
}
