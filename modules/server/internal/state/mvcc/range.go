package mvcc

import (
	"bytes"
	"cmp"
	"context"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
)

// Range answers req from the newest published state. The response's bytes are
// shared and must not be modified.
func (s *Store) Range(ctx context.Context, req *pb.RangeRequest) (*pb.RangeResponse, error) {
	v, err := s.acquire()
	if err != nil {
		return nil, err
	}
	defer v.release()
	s.metrics.ranges.Inc()
	return v.answerRange(ctx, req)
}

func (r *reader) header() *pb.ResponseHeader { return &pb.ResponseHeader{Revision: r.Revision} }

func (r *reader) answerRange(ctx context.Context, req *pb.RangeRequest) (*pb.RangeResponse, error) {
	revision, err := r.resolve(req.Revision)
	if err != nil {
		return nil, err
	}
	resp := &pb.RangeResponse{Header: r.header()}
	switch {
	case len(req.RangeEnd) == 0:
		err = r.answerKey(ctx, req, revision, resp)
	case req.CountOnly:
		resp.Count, err = r.count(ctx, NewSpan(req.Key, req.RangeEnd), revision)
	default:
		err = r.answerList(ctx, req, revision, resp)
	}
	if err != nil {
		return nil, err
	}
	return resp, nil
}

func (r *reader) answerKey(ctx context.Context, req *pb.RangeRequest, revision int64, resp *pb.RangeResponse) error {
	it, err := r.get(req.Key, revision, !req.CountOnly && !req.KeysOnly)
	if err != nil || !it.live() {
		return err
	}
	resp.Count = 1
	if !req.CountOnly && passesFilters(req, it.meta) {
		resp.Kvs = present(req, []item{it})
		return take(allowanceOf(ctx), int64(itemOverhead+len(it.key)+len(resp.Kvs[0].Value)))
	}
	return nil
}

func (r *reader) answerList(ctx context.Context, req *pb.RangeRequest, revision int64, resp *pb.RangeResponse) (err error) {
	span := NewSpan(req.Key, req.RangeEnd)
	scanned := span
	if wantsLastKeys(req) {
		if scanned, err = r.tail(ctx, span, revision, req.Limit+1); err != nil {
			return err
		}
		if resp.Count, err = r.count(ctx, Span{span.Start, scanned.Start}, revision); err != nil {
			return err
		}
	}
	items, err := r.collect(ctx, req, scanned, revision, &resp.Count)
	if err != nil {
		return err
	}
	if int64(len(items)) == candidates(req) {
		// The last item only shows that there are more, and the next page starts with it.
		rest := Span{items[len(items)-1].key, span.End}
		if !hasFilters(req) {
			rest.Start = KeyAfter(items[len(items)-2].key)
		}
		resp.Count--
		keys, err := r.countAfter(ctx, rest, revision, span.Start, resp.Count)
		if err != nil {
			return err
		}
		resp.Count += keys
	}

	byValue := req.SortTarget == pb.RangeRequest_VALUE
	if byValue {
		if err := r.readValues(ctx, items); err != nil {
			return err
		}
	}
	sortItems(req, items)
	if req.Limit > 0 && int64(len(items)) > req.Limit {
		items, resp.More = items[:req.Limit], true
	}
	if !req.KeysOnly && !readsEveryValue(req) {
		if err := take(allowanceOf(ctx), valueBytes(items)); err != nil {
			return err
		}
	}
	if !byValue && !req.KeysOnly {
		if err := r.readValues(ctx, items); err != nil {
			return err
		}
	}
	resp.Kvs = present(req, items)
	return nil
}

// collect returns req's candidates in span, and adds the keys that it passes to
// count. If the allowance runs out it keeps nothing more, but finishes the scan
// to learn how much the read needs.
func (r *reader) collect(ctx context.Context, req *pb.RangeRequest, span Span, revision int64, count *int64) ([]item, error) {
	allowance, wanted, withValues := allowanceOf(ctx), candidates(req), readsEveryValue(req)
	list := itemList{items: make([]item, 0, min(wanted, initialListSize(req)))}
	var passed, lacking int64
	err := r.scanFirst(ctx, span, revision, wanted, func(key []byte, m meta) (bool, error) {
		if *count++; !passesFilters(req, m) {
			return true, nil
		}
		size := int64(itemOverhead+len(key)) + oneIf(withValues)*int64(m.size)
		if lacking == 0 && allowance.Take(size) {
			list.add(key, m)
		} else {
			lacking += size
		}
		passed++
		return passed < wanted, nil
	})
	if err == nil && lacking > 0 {
		err = &AllowanceError{Lacking: lacking}
	}
	return list.items, err
}

// readsEveryValue reports whether req needs the values of all its candidates,
// give or take the one that shows that there are more.
func readsEveryValue(req *pb.RangeRequest) bool {
	return req.SortTarget == pb.RangeRequest_VALUE || !req.KeysOnly && (req.Limit <= 0 || candidates(req) != allKeys)
}

func valueBytes(items []item) (size int64) {
	for i := range items {
		size += int64(items[i].size)
	}
	return size
}

func hasLimit(req *pb.RangeRequest) bool { return req.Limit > 0 && req.Limit < allKeys }

// wantsLastKeys reports whether the last limit+1 keys decide the response.
func wantsLastKeys(req *pb.RangeRequest) bool {
	return req.SortTarget == pb.RangeRequest_KEY && req.SortOrder == pb.RangeRequest_DESCEND && hasLimit(req) && !hasFilters(req)
}

func initialListSize(req *pb.RangeRequest) int64 {
	if req.Limit > 0 {
		return min(req.Limit, 1024) + 1
	}
	return 8
}

// candidates returns how many keys, taken in key order, decide the response.
// Like etcd, a request with a sort target but no order and no filter sorts
// only the first limit+1.
func candidates(req *pb.RangeRequest) int64 {
	inKeyOrder := req.SortTarget == pb.RangeRequest_KEY && req.SortOrder != pb.RangeRequest_DESCEND
	sortsPrefix := req.SortOrder == pb.RangeRequest_NONE && !hasFilters(req)
	if hasLimit(req) && (inKeyOrder || sortsPrefix) {
		return req.Limit + 1
	}
	return allKeys
}

func hasFilters(req *pb.RangeRequest) bool {
	return req.MinModRevision|req.MaxModRevision|req.MinCreateRevision|req.MaxCreateRevision != 0
}

func passesFilters(req *pb.RangeRequest, m meta) bool {
	within := func(n, low, high int64) bool { return n >= low && (high == 0 || n <= high) }
	return within(m.at.revision, req.MinModRevision, req.MaxModRevision) &&
		within(m.created, req.MinCreateRevision, req.MaxCreateRevision)
}

// sortItems orders items, which are in key order, as req asks.
func sortItems(req *pb.RangeRequest, items []item) {
	descending := req.SortOrder == pb.RangeRequest_DESCEND
	var ascending func(a, b item) int
	switch req.SortTarget {
	case pb.RangeRequest_VERSION:
		ascending = func(a, b item) int { return cmp.Compare(a.version, b.version) }
	case pb.RangeRequest_CREATE:
		ascending = func(a, b item) int { return cmp.Compare(a.created, b.created) }
	case pb.RangeRequest_MOD:
		ascending = func(a, b item) int { return cmp.Compare(a.at.revision, b.at.revision) }
	case pb.RangeRequest_VALUE:
		ascending = func(a, b item) int { return bytes.Compare(a.value, b.value) }
	default:
		if descending {
			slices.Reverse(items)
		}
		return
	}
	if descending {
		slices.SortFunc(items, func(a, b item) int { return ascending(b, a) })
	} else {
		slices.SortFunc(items, ascending)
	}
}

func keyValues(items []item) []*mvccpb.KeyValue {
	kvs, slab := make([]*mvccpb.KeyValue, len(items)), make([]mvccpb.KeyValue, len(items))
	for i := range items {
		kvs[i] = items[i].fill(&slab[i])
	}
	return kvs
}

// present converts items for a response. keys_only keeps the lease, as etcd does
// before 3.7.
func present(req *pb.RangeRequest, items []item) []*mvccpb.KeyValue {
	kvs := keyValues(items)
	if req.KeysOnly {
		for _, kv := range kvs {
			kv.Value = nil
		}
	}
	return kvs
}
