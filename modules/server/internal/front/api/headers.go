package api

import (
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/rungkv/rung/modules/core/consensus"
)

// Headers makes the headers of responses.
type Headers struct {
	Cluster  uint64
	Member   consensus.ID
	Term     func() consensus.Term
	Revision func() int64
}

// At returns a header with the given revision.
func (h Headers) At(revision int64) *pb.ResponseHeader {
	header := &pb.ResponseHeader{Revision: revision}
	h.sign(header)
	return header
}

// Now returns a header with the store's revision.
func (h Headers) Now() *pb.ResponseHeader { return h.At(h.Revision()) }

func (h Headers) sign(header *pb.ResponseHeader) {
	header.ClusterId, header.MemberId, header.RaftTerm = h.Cluster, uint64(h.Member), uint64(h.Term())
}

// signed completes the header of a response from the store, which has only the
// revision.
func signed[R response](h Headers, r R, err error) (R, error) {
	if err != nil {
		var none R
		return none, err
	}
	h.sign(r.GetHeader())
	return r, nil
}
