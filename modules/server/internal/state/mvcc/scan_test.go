package mvcc

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
)

func list(from, to string) *pb.RangeRequest {
	return &pb.RangeRequest{Key: []byte(from), RangeEnd: []byte(to)}
}

func TestThePastIsReadInHistoryOrder(t *testing.T) {
	const keys = 3000
	f, random := newFixture(t), rand.New(rand.NewPCG(1, 2))
	var loaded int64
	for range 3 {
		f.write(func(w *Writer) {
			for _, i := range random.Perm(keys) {
				f.put(w, numbered(i), "v")
			}
		})
		loaded = f.Revision() - 2*keys
	}
	req := list("k", "l")
	req.Revision, req.KeysOnly = loaded, true
	var resp *pb.RangeResponse
	rows := f.reads(func() { resp = f.rangeKeys(req) })
	if seeks := f.backend.seeks.Load(); len(resp.Kvs) != keys || resp.Kvs[keys-1].Version != 1 || rows > 3*keys || seeks > 2 {
		t.Errorf("%d keys took %d rows and %d seeks", len(resp.Kvs), rows, seeks)
	}
	req.Limit = 20
	if rows := f.reads(func() { resp = f.rangeKeys(req) }); resp.Count != keys || rows > 4*bucketRows {
		t.Errorf("a page counted %d in %d rows", resp.Count, rows)
	}
	req.Revision, req.CountOnly = 1, true
	if rows := f.reads(func() { resp = f.rangeKeys(req) }); resp.Count != 0 || rows > keys+keys/10 {
		t.Errorf("before they were created, %d keys were counted in %d rows", resp.Count, rows)
	}
}

func TestAListSkipsDeletedKeys(t *testing.T) {
	const keys = 10000
	f := newFixture(t)
	f.load(keys)
	before := f.Revision()
	f.write(func(w *Writer) {
		f.delete(w, numbered(1), numbered(keys/2))
		f.delete(w, numbered(keys/2+1), numbered(keys))
	})
	var resp *pb.RangeResponse
	req := list("k", "l")
	if rows := f.reads(func() { resp = f.rangeKeys(req) }); len(resp.Kvs) != 2 || rows > keys/10 {
		t.Errorf("%d keys took %d rows", len(resp.Kvs), rows)
	}
	if req.Revision = before; len(f.rangeKeys(req).Kvs) != keys {
		t.Error("keys are missing from the revision before the deletes")
	}
}

func TestTheLastKeysAreReadWithoutTheRest(t *testing.T) {
	const keys = 10000
	f := newFixture(t)
	f.load(keys)
	req := list("k", "l")
	req.SortOrder, req.Limit = pb.RangeRequest_DESCEND, 2
	var resp *pb.RangeResponse
	rows := f.reads(func() { resp = f.rangeKeys(req) })
	if resp.Count != keys || !resp.More || string(resp.Kvs[1].Key) != numbered(keys-2) || rows > keys/5 {
		t.Errorf("%d rows gave %v", rows, resp)
	}
}

var longPrefix = strings.Repeat("p", stemSize+50)

func TestALongKeyIsFoundWithoutItsSiblings(t *testing.T) {
	const keys = 1000
	f := newFixture(t)
	f.write(func(w *Writer) {
		for i := range keys {
			f.put(w, longPrefix+numbered(2*i), "v")
		}
	})
	f.rangeKeys(list(longPrefix, "q"))
	for i := range 3 {
		created := longPrefix + numbered(2*i+1)
		f.write(func(w *Writer) { f.put(w, created, "v") })
		req := list(created, "q")
		req.Limit = 1
		var resp *pb.RangeResponse
		if rows := f.reads(func() { resp = f.rangeKeys(req) }); string(resp.Kvs[0].Key) != created || resp.Count != int64(keys-i) || rows > 10 {
			t.Errorf("%d rows gave key %s of %d", rows, resp.Kvs[0].Key[len(longPrefix):], resp.Count)
		}
	}
}

func TestTheStemCacheKeepsChangesMadeWhileItIsFilled(t *testing.T) {
	var c stemCache
	prefix := stem([]byte(longPrefix))
	change := func(suffix string, h *head) {
		c.update([]longKeyChange{{slices.Concat(prefix, []byte(suffix)), h}}, 6)
	}
	created := &head{item: item{meta: meta{at: link{revision: 3}, version: 1, created: 3}}, depth: 1}
	e := c.reserve(prefix, 3)
	change("a", &head{item: item{meta: meta{at: link{revision: 5}}}, depth: 2})
	change("a", noHead)
	if c.get(prefix, 6) != nil || c.reserve(stem([]byte("x"+longPrefix)), 4) != nil {
		t.Fatal("an entry was served before it was filled, or reserved for an old view")
	}
	c.fill(e, []storedSibling{{"a", created}, {"b", created}})
	if got, want := c.get(prefix, 6).Items(), []sibling{{"a", false, 5}, {"b", true, 3}}; !slices.Equal(got, want) {
		t.Errorf("the entry holds %v, want %v", got, want)
	}
	if c.get(prefix, 5) != nil {
		t.Error("a read below the compaction was served")
	}
	if change(strings.Repeat("c", stemCacheBytes), created); len(c.entries) != 0 || c.bytes != 0 {
		t.Errorf("the cache holds %d bytes", c.bytes)
	}
}

// This covers what needs more keys than [TestAgreesWithModel] has: several
// buckets, cached stems and full queues.
func TestListsOfManyKeysAgreeWithModel(t *testing.T) {
	const keys = 1200
	tr := &trial{fixture: newFixture(t), rand: rand.New(rand.NewPCG(7, 0)), model: &model{revision: 1, compacted: -1}}
	name := func(i int) []byte {
		if i/40 == 3 || i/40 == 4 {
			return fmt.Appendf(nil, "%s%s%06d", numbered(i/40*40), longPrefix, i)
		}
		return []byte(numbered(i))
	}
	span := func() (from, to []byte) {
		if tr.oneIn(2) {
			return name(110 + tr.rand.IntN(50)), name(150 + tr.rand.IntN(60))
		}
		return name(tr.rand.IntN(keys / 2)), name(keys - tr.rand.IntN(keys/2))
	}
	read := func() *pb.RangeRequest {
		req := &pb.RangeRequest{
			Revision: max(min(tr.maybeRevision(2), tr.model.revision), 0), Limit: pick[int64](tr, 0, 1, 40), CountOnly: tr.oneIn(4),
			KeysOnly: tr.oneIn(2), SortOrder: pick(tr, pb.RangeRequest_NONE, pb.RangeRequest_DESCEND),
		}
		req.Key, req.RangeEnd = span()
		return req
	}
	for round := range 30 {
		txn := new(pb.TxnRequest)
		add := func(op *pb.RequestOp) { txn.Success = append(txn.Success, op) }
		if round%3 == 2 {
			from, to := span()
			add(&pb.RequestOp{Request: &pb.RequestOp_RequestDeleteRange{RequestDeleteRange: &pb.DeleteRangeRequest{Key: from, RangeEnd: to}}})
		} else {
			for _, i := range tr.rand.Perm(keys)[:pick(tr, 30, keys/2)] {
				add(&pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: &pb.PutRequest{Key: name(i), Value: []byte{byte(round)}}}})
			}
		}
		add(&pb.RequestOp{Request: &pb.RequestOp_RequestRange{RequestRange: read()}})
		tr.write(func(w *Writer) {
			tr.model.base = tr.model.revision
			got, err := w.Txn(txn, Options{})
			want, wantErr := tr.model.txn(txn)
			tr.expect(txn.Success[len(txn.Success)-1], got, err, want, wantErr)
		})
		if round%7 == 6 {
			tr.model.compacted = tr.Revision() - 2
			tr.compact(tr.model.compacted)
			tr.runCompaction(toTheEnd)
		}
		for range 12 {
			req := read()
			got, err := tr.Range(WithAllowance(t.Context(), noQueueRoom{}), req)
			want, wantErr := tr.model.rangeKeys(req)
			tr.expect(req, got, err, want, wantErr)
		}
	}
	if n := len(tr.current.Get().cache.stems.entries); n != 2 {
		t.Errorf("%d stems were cached", n)
	}
}

// noQueueRoom allows a response, but keeps a scan's queue at its first size.
type noQueueRoom struct{}

func (noQueueRoom) Take(bytes int64) bool { return bytes != queueStepBytes }

func TestAReadSaysWhatItsAllowanceLacks(t *testing.T) {
	const keys, valueSize = 100, 1000
	perKey := int64(itemOverhead + len(numbered(0)))
	f := newFixture(t)
	f.write(func(w *Writer) {
		for i := range keys {
			f.put(w, numbered(i), strings.Repeat("v", valueSize))
		}
	})
	for _, tc := range []struct {
		req  *pb.RangeRequest
		want int64
	}{
		{&pb.RangeRequest{}, keys * (perKey + valueSize)},
		{&pb.RangeRequest{KeysOnly: true}, keys * perKey},
		{&pb.RangeRequest{Limit: 9}, 10 * (perKey + valueSize)},
		{&pb.RangeRequest{Limit: 9, SortTarget: pb.RangeRequest_MOD, SortOrder: pb.RangeRequest_ASCEND}, keys*perKey + 9*valueSize},
		{&pb.RangeRequest{Limit: 9, KeysOnly: true, SortTarget: pb.RangeRequest_VALUE, SortOrder: pb.RangeRequest_ASCEND}, keys * (perKey + valueSize)},
		{&pb.RangeRequest{Key: []byte(numbered(1))}, perKey + valueSize},
	} {
		if tc.req.Key == nil {
			tc.req.Key, tc.req.RangeEnd = []byte("k"), []byte("l")
		}
		left := fixedAllowance(tc.want - 1)
		_, err := f.Range(WithAllowance(t.Context(), &left), tc.req)
		if short, is := errors.AsType[*AllowanceError](err); !is || short.Lacking != int64(left)+1 {
			t.Errorf("%v with one byte too few left %d, and gave %v", tc.req, left, err)
		}
		left = fixedAllowance(tc.want)
		if _, err := f.Range(WithAllowance(t.Context(), &left), tc.req); err != nil || left != 0 {
			t.Errorf("%v with enough left %d, and gave %v", tc.req, left, err)
		}
	}
}
