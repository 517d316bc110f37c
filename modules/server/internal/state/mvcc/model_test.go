package mvcc

import (
	"bytes"
	"cmp"
	"maps"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/protobuf/proto"
)

// model is the store done the obvious way: a list of all changes, replayed for
// every read.
type model struct {
	changes   []*mvccpb.KeyValue // a deletion has version 0
	revision  int64
	compacted int64
	// base is the revision before the command in progress.
	base int64
}

const missingLease = 9

func leaseExists(id int64) bool { return id != missingLease }

func inRange(k, key, end []byte) bool {
	if len(end) == 0 {
		return bytes.Equal(k, key)
	}
	return bytes.Compare(k, key) >= 0 && (string(end) == "\x00" || bytes.Compare(k, end) < 0)
}

func (m *model) at(key, end []byte, revision int64) []*mvccpb.KeyValue {
	state := map[string]*mvccpb.KeyValue{}
	for _, kv := range m.changes {
		if kv.ModRevision <= revision && inRange(kv.Key, key, end) {
			state[string(kv.Key)] = kv
		}
	}
	var kvs []*mvccpb.KeyValue
	for _, k := range slices.Sorted(maps.Keys(state)) {
		if state[k].Version != 0 {
			kvs = append(kvs, state[k])
		}
	}
	return kvs
}

func (m *model) header() *pb.ResponseHeader { return &pb.ResponseHeader{Revision: m.revision} }

func (m *model) readable(revision int64) error {
	if revision > m.revision {
		return rpctypes.ErrGRPCFutureRev
	}
	if revision > 0 && revision < m.compacted {
		return rpctypes.ErrGRPCCompacted
	}
	return nil
}

func (m *model) rangeKeys(req *pb.RangeRequest) (*pb.RangeResponse, error) {
	if err := m.readable(req.Revision); err != nil {
		return nil, err
	}
	kvs := m.at(req.Key, req.RangeEnd, cmp.Or(req.Revision, m.revision))
	resp := &pb.RangeResponse{Header: m.header(), Count: int64(len(kvs))}
	if req.CountOnly {
		return resp, nil
	}
	if req.SortOrder == pb.RangeRequest_NONE && !hasFilters(req) && req.Limit > 0 {
		kvs = kvs[:min(len(kvs), int(req.Limit)+1)]
	}
	kvs = slices.DeleteFunc(kvs, func(kv *mvccpb.KeyValue) bool {
		return kv.ModRevision < req.MinModRevision || req.MaxModRevision != 0 && kv.ModRevision > req.MaxModRevision ||
			kv.CreateRevision < req.MinCreateRevision || req.MaxCreateRevision != 0 && kv.CreateRevision > req.MaxCreateRevision
	})
	slices.SortFunc(kvs, func(a, b *mvccpb.KeyValue) int {
		if req.SortOrder == pb.RangeRequest_DESCEND {
			a, b = b, a
		}
		return [...]int{
			pb.RangeRequest_KEY:     bytes.Compare(a.Key, b.Key),
			pb.RangeRequest_VERSION: cmp.Compare(a.Version, b.Version),
			pb.RangeRequest_CREATE:  cmp.Compare(a.CreateRevision, b.CreateRevision),
			pb.RangeRequest_MOD:     cmp.Compare(a.ModRevision, b.ModRevision),
			pb.RangeRequest_VALUE:   bytes.Compare(a.Value, b.Value),
		}[req.SortTarget]
	})
	if req.Limit > 0 && len(kvs) > int(req.Limit) {
		kvs, resp.More = kvs[:req.Limit], true
	}
	for _, kv := range kvs {
		if req.KeysOnly {
			kv = proto.CloneOf(kv)
			kv.Value = nil
		}
		resp.Kvs = append(resp.Kvs, kv)
	}
	return resp, nil
}

func (m *model) record(kv *mvccpb.KeyValue) {
	m.revision = m.base + 1
	kv.ModRevision = m.revision
	m.changes = append(m.changes, kv)
}

func (m *model) checkPut(req *pb.PutRequest) error {
	if !leaseExists(req.Lease) {
		return rpctypes.ErrGRPCLeaseNotFound
	}
	if (req.IgnoreValue || req.IgnoreLease) && m.at(req.Key, nil, m.revision) == nil {
		return rpctypes.ErrGRPCKeyNotFound
	}
	return nil
}

func (m *model) put(req *pb.PutRequest) *pb.PutResponse {
	var old *mvccpb.KeyValue
	if kvs := m.at(req.Key, nil, m.revision); kvs != nil {
		old = kvs[0]
	}
	kv := &mvccpb.KeyValue{
		Key: req.Key, Value: req.Value, Lease: req.Lease,
		Version: old.GetVersion() + 1, CreateRevision: cmp.Or(old.GetCreateRevision(), m.base+1),
	}
	if req.IgnoreValue {
		kv.Value = old.GetValue()
	}
	if req.IgnoreLease {
		kv.Lease = old.GetLease()
	}
	m.record(kv)
	resp := &pb.PutResponse{Header: m.header()}
	if req.PrevKv {
		resp.PrevKv = old
	}
	return resp
}

func (m *model) deleteRange(req *pb.DeleteRangeRequest) *pb.DeleteRangeResponse {
	kvs := m.at(req.Key, req.RangeEnd, m.revision)
	for _, kv := range kvs {
		m.record(&mvccpb.KeyValue{Key: kv.Key})
	}
	resp := &pb.DeleteRangeResponse{Header: m.header(), Deleted: int64(len(kvs))}
	if req.PrevKv {
		resp.PrevKvs = kvs
	}
	return resp
}

func (m *model) leaseKeys(id int64) (keys [][]byte) {
	for _, kv := range m.at(nil, []byte{0}, m.revision) {
		if kv.Lease == id {
			keys = append(keys, kv.Key)
		}
	}
	return keys
}

func (m *model) holds(c *pb.Compare) bool {
	kvs := m.at(c.Key, c.RangeEnd, m.base)
	if kvs == nil {
		if c.Target == pb.Compare_VALUE {
			return false
		}
		kvs = []*mvccpb.KeyValue{{}}
	}
	for _, kv := range kvs {
		order := [...]int{
			pb.Compare_VERSION: cmp.Compare(kv.Version, c.GetVersion()),
			pb.Compare_CREATE:  cmp.Compare(kv.CreateRevision, c.GetCreateRevision()),
			pb.Compare_MOD:     cmp.Compare(kv.ModRevision, c.GetModRevision()),
			pb.Compare_VALUE:   bytes.Compare(kv.Value, c.GetValue()),
			pb.Compare_LEASE:   cmp.Compare(kv.Lease, c.GetLease()),
		}[c.Target]
		if ![...]bool{
			pb.Compare_EQUAL: order == 0, pb.Compare_GREATER: order > 0, pb.Compare_LESS: order < 0, pb.Compare_NOT_EQUAL: order != 0,
		}[c.Result] {
			return false
		}
	}
	return true
}

func (m *model) branch(req *pb.TxnRequest) ([]*pb.RequestOp, bool) {
	for _, c := range req.Compare {
		if !m.holds(c) {
			return req.Failure, false
		}
	}
	return req.Success, true
}

func (m *model) checkTxn(req *pb.TxnRequest) (err error) {
	ops, _ := m.branch(req)
	for _, op := range ops {
		switch op := op.Request.(type) {
		case *pb.RequestOp_RequestRange:
			err = cmp.Or(err, m.readable(op.RequestRange.Revision))
		case *pb.RequestOp_RequestPut:
			err = cmp.Or(err, m.checkPut(op.RequestPut))
		case *pb.RequestOp_RequestTxn:
			err = cmp.Or(err, m.checkTxn(op.RequestTxn))
		}
	}
	return err
}

func (m *model) runTxn(req *pb.TxnRequest) *pb.TxnResponse {
	ops, succeeded := m.branch(req)
	resp := &pb.TxnResponse{Header: &pb.ResponseHeader{}, Succeeded: succeeded}
	for _, op := range ops {
		out := new(pb.ResponseOp)
		switch op := op.Request.(type) {
		case *pb.RequestOp_RequestRange:
			r, _ := m.rangeKeys(op.RequestRange)
			out.Response = &pb.ResponseOp_ResponseRange{ResponseRange: r}
		case *pb.RequestOp_RequestPut:
			out.Response = &pb.ResponseOp_ResponsePut{ResponsePut: m.put(op.RequestPut)}
		case *pb.RequestOp_RequestDeleteRange:
			out.Response = &pb.ResponseOp_ResponseDeleteRange{ResponseDeleteRange: m.deleteRange(op.RequestDeleteRange)}
		case *pb.RequestOp_RequestTxn:
			out.Response = &pb.ResponseOp_ResponseTxn{ResponseTxn: m.runTxn(op.RequestTxn)}
		}
		resp.Responses = append(resp.Responses, out)
	}
	return resp
}

func (m *model) txn(req *pb.TxnRequest) (*pb.TxnResponse, error) {
	if err := m.checkTxn(req); err != nil {
		return nil, err
	}
	resp := m.runTxn(req)
	resp.Header = m.header()
	return resp, nil
}

// events returns what a watcher with prev_kv sees from a revision on.
func (m *model) events(key, end []byte, from int64) (events []*mvccpb.Event) {
	for _, kv := range m.changes {
		if kv.ModRevision < from || !inRange(kv.Key, key, end) {
			continue
		}
		e := &mvccpb.Event{Kv: kv}
		if kv.CreateRevision != kv.ModRevision && kv.ModRevision > m.compacted {
			if before := m.at(kv.Key, nil, kv.ModRevision-1); before != nil {
				e.PrevKv = before[0]
			}
		}
		events = append(events, e)
	}
	return events
}

// retained returns the changes that compaction keeps.
func (m *model) retained() []*mvccpb.KeyValue {
	current := m.at(nil, []byte{0}, m.compacted)
	return slices.DeleteFunc(slices.Clone(m.changes), func(kv *mvccpb.KeyValue) bool {
		return kv.ModRevision < m.compacted && !slices.Contains(current, kv)
	})
}
