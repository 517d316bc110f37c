package mvcc

import (
	"bytes"
	"context"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
)

// streamChunkBytes is the size at which a chunk of a range stream is sent.
const streamChunkBytes = 1 << 20

// RangeStream answers req in chunks, all at one revision. Only the last chunk
// has Header, More and Count. No view is held while send runs, so a stream
// that falls behind a compaction fails as compacted. A request that sorts by anything
// but the key gets one chunk. The caller refuses one that descends or filters.
func (s *Store) RangeStream(ctx context.Context, req *pb.RangeRequest, send func(*pb.RangeResponse) error) error {
	if req.CountOnly || len(req.RangeEnd) == 0 || req.SortTarget != pb.RangeRequest_KEY {
		resp, err := s.Range(ctx, req)
		if err != nil {
			return err
		}
		return send(resp)
	}
	s.metrics.ranges.Inc()
	stream := rangeStream{req: req, rest: NewSpan(req.Key, req.RangeEnd), revision: req.Revision}
	for {
		v, err := s.acquire()
		if err != nil {
			return err
		}
		chunk, err := stream.next(ctx, &v.reader)
		v.release()
		if err != nil {
			return err
		}
		last := chunk.Header != nil
		if err := send(chunk); err != nil || last {
			return err
		}
	}
}

// rangeStream is the position of a [Store.RangeStream] call.
type rangeStream struct {
	req      *pb.RangeRequest
	header   *pb.ResponseHeader
	revision int64
	rest     Span
	sent     int64
	// chunkKeys is how many keys the last chunk held, as a guess for the next.
	chunkKeys int64
}

func (s *rangeStream) next(ctx context.Context, r *reader) (chunk *pb.RangeResponse, err error) {
	if s.revision, err = r.resolve(s.revision); err != nil {
		return nil, err
	}
	if s.header == nil {
		s.header = r.header()
	}
	atLimit := func() bool { return s.req.Limit > 0 && s.sent == s.req.Limit }
	var list itemList
	size, more := 0, false
	wanted := s.chunkKeys + 1
	if s.req.Limit > 0 {
		wanted = min(s.chunkKeys, s.req.Limit-s.sent) + 1
	}
	err = r.scanFirst(ctx, s.rest, s.revision, wanted, func(key []byte, m meta) (bool, error) {
		if more = size >= streamChunkBytes || atLimit(); more {
			s.rest.Start = bytes.Clone(key)
			return false, nil
		}
		list.add(key, m)
		s.sent++
		size += len(key) + rowOverhead
		if !s.req.KeysOnly {
			size += m.size
		}
		return true, nil
	})
	if err == nil && !s.req.KeysOnly {
		err = r.readValues(ctx, list.items)
	}
	if err != nil {
		return nil, err
	}
	s.chunkKeys = int64(len(list.items))
	chunk = &pb.RangeResponse{Kvs: present(s.req, list.items)}
	if more && !atLimit() {
		return chunk, nil
	}
	chunk.Header, chunk.More = s.header, more
	if more {
		chunk.Count, err = r.count(ctx, s.rest, s.revision)
	}
	chunk.Count += s.sent
	return chunk, err
}
