package watch

import (
	"cmp"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"
)

const (
	// responseBytes is the size beyond which no further revision joins a response.
	responseBytes = 1 << 20
	// envelopeBytes is room for all of a response but its events.
	envelopeBytes = 80
	// trackedBytes is the distance between tracked buffers in a long response,
	// which tell a slow client from a stalled one.
	trackedBytes = 32 << 10
)

// sender writes a stream's responses. It gives gRPC the encodings that all
// streams share, and copies no event.
type sender struct {
	service *Service
	conn    pb.Watch_WatchServer
	account *account
}

// trackedBuffer reports when gRPC is done with it, and so with the buffers
// before it in a response. Until then it keeps its batch, if any, in the budget.
type trackedBuffer struct {
	mem.Buffer
	account *account
	batch   *batch
}

func (t *trackedBuffer) Ref() {
	t.account.noteBuffers(1)
	if t.batch != nil {
		t.batch.users.Add(1)
	}
}

func (t *trackedBuffer) Free() {
	t.account.noteBuffers(-1)
	if t.batch != nil {
		t.account.release(t.batch)
	}
}

// send writes a response without events.
func (s *sender) send(id watchID, revision int64, resp *pb.WatchResponse) error {
	return s.write(id, revision, resp, nil, nil)
}

// write sends resp followed by encoded events, which belong to a batch.
func (s *sender) write(id watchID, revision int64, resp *pb.WatchResponse, events []mem.Buffer, of *batch) error {
	resp.Header, resp.WatchId = s.service.cfg.Header(revision), int64(id)
	envelope, err := proto.Marshal(resp)
	if err != nil {
		return err
	}
	encoded := append(append(make(mem.BufferSlice, 0, 1+len(events)), mem.SliceBuffer(envelope)), events...)
	untracked := 0
	for i, buffer := range encoded {
		if untracked += buffer.Len(); untracked >= trackedBytes || i == len(encoded)-1 {
			encoded[i], untracked = &trackedBuffer{buffer, s.account, of}, 0
			encoded[i].Ref() // SendMsg frees what it is given
		}
	}
	return s.conn.SendMsg(encoded)
}

// deliver sends one of b's deliveries. It divides a revision only into
// fragments, and only for a watcher that allows them. Headers name the batch's
// revision, or if that is zero, the revision of each response's last event.
func (s *sender) deliver(b *batch, d delivery) error {
	fields := make([]mem.Buffer, 0, len(d.events)+len(d.runs))
	var size int
	var revision, changes int64
	flush := func(fragment bool) error {
		err := s.write(d.to.id, cmp.Or(b.revision, revision), &pb.WatchResponse{Fragment: fragment}, fields, b)
		if err == nil {
			s.service.eventsSent.Add(changes)
		}
		fields, size, changes = fields[:0], 0, 0
		return err
	}
	err := d.encode(s.service.cfg.Store, func(next *encoded) error {
		sameRevision, grown := next.first == revision, size+next.size
		tooLong := d.to.fragment && grown+envelopeBytes >= s.service.cfg.FragmentBytes || !sameRevision && grown > responseBytes
		if tooLong && len(fields) > 0 {
			if err := flush(sameRevision); err != nil {
				return err
			}
		}
		for i := range next.pieces {
			fields = append(fields, &next.pieces[i])
		}
		size, revision, changes = size+next.size, next.last, changes+int64(next.events)
		return nil
	})
	if err != nil {
		return err
	}
	return flush(false)
}
