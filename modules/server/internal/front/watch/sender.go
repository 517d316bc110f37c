package watch

import (
	"cmp"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
)

const (
	// responseBytes is the size beyond which no further revision joins a response.
	responseBytes = 1 << 20
	// envelopeBytes is room for all of a response but its events.
	envelopeBytes = 80
)

// sender writes a stream's responses.
type sender struct {
	service *Service
	conn    pb.Watch_WatchServer
}

// part is the events of one response.
type part struct {
	encoded []byte
	events  int
	// revision is that of the last event.
	revision int64
	// fragment says that the next part continues this one.
	fragment bool
}

func (s *sender) send(id watchID, revision int64, resp *pb.WatchResponse) error {
	resp.Header, resp.WatchId = s.service.cfg.Header(revision), int64(id)
	return s.conn.Send(resp)
}

// deliver sends events. Headers name revision, or if that is zero, the
// revision of each response's last event.
func (s *sender) deliver(deliveries []delivery, revision int64) error {
	var parts []part
	for i, d := range deliveries {
		// Watchers of one prefix come one after another, with equal queues.
		if i == 0 || !d.encodesLike(deliveries[i-1]) {
			var err error
			if parts, err = s.encode(parts[:0], d); err != nil {
				return err
			}
		}
		for _, p := range parts {
			resp := &pb.WatchResponse{Fragment: p.fragment}
			resp.ProtoReflect().SetUnknown(p.encoded)
			if err := s.send(d.to.id, cmp.Or(revision, p.revision), resp); err != nil {
				return err
			}
			d.to.active = true
			s.service.eventsSent.Add(int64(p.events))
		}
	}
	return nil
}

func (d delivery) encodesLike(o delivery) bool {
	return d.to.previous == o.to.previous && d.to.fragment == o.to.fragment && slices.Equal(d.events, o.events)
}

// encode appends the responses for d to parts. It divides a revision only into
// fragments, and only for a watcher that allows them.
func (s *sender) encode(parts []part, d delivery) ([]part, error) {
	fields := make([][]byte, 0, len(d.events))
	var open part
	size := 0
	cut := func(fragment bool) {
		open.encoded, open.events, open.fragment = fields[0], len(fields), fragment
		if len(fields) > 1 {
			open.encoded = slices.Concat(fields...)
		}
		parts, fields, size = append(parts, open), fields[:0], 0
	}
	for _, e := range d.events {
		field, err := e.encode(s.service.cfg.Store, d.to.previous)
		if err != nil {
			return nil, err
		}
		if len(fields) > 0 {
			sameRevision, grown := e.Revision() == open.revision, size+len(field)
			if d.to.fragment && grown+envelopeBytes >= s.service.cfg.FragmentBytes || !sameRevision && grown > responseBytes {
				cut(sameRevision)
			}
		}
		fields, size, open.revision = append(fields, field), size+len(field), e.Revision()
	}
	if len(fields) > 0 {
		cut(false)
	}
	return parts, nil
}
