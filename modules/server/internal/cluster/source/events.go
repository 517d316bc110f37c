package source

import (
	"errors"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
)

// These are the numbers of fields in etcd's messages.
const (
	responseEvents = 11
	eventKV        = 2

	kvKey            = 1
	kvCreateRevision = 2
	kvModRevision    = 3
	kvVersion        = 4
	kvValue          = 5
	kvLease          = 6
)

var errMalformedResponse = errors.New("a response of the source's watch is malformed")

// Events are encoded as in a watch response. One revision may delete millions of keys,
// and a decoded event takes ten times the memory.
type Events []byte

// Revision is one revision of the source.
type Revision struct {
	Number int64
	Events Events
	// Deletions counts the events that delete a key, and Put holds the keys of the others.
	Deletions int
	Put       [][]byte
}

func (r *Revision) extend(more Revision) {
	r.Events, r.Deletions, r.Put = append(r.Events, more.Events...), r.Deletions+more.Deletions, append(r.Put, more.Put...)
}

// Cut sets kv to the key as the first event left it, and returns the other events. The
// version of a deletion is zero. kv shares the memory of e, and is empty if e is.
func (e Events) Cut(kv *mvccpb.KeyValue) (rest Events) {
	f, rest, _ := cutField(e)
	parseEvent(f.bytes, kv) // it was checked when it came
	return rest
}

// Revisions checks the events and divides them.
func (e Events) Revisions() ([]Revision, error) {
	var r watchResponse
	err := r.parse(e)
	return r.revisions, err
}

// watchResponse has its events in revisions, and not in Events.
type watchResponse struct {
	pb.WatchResponse
	revisions []Revision
}

// parse keeps the message, and moves its events to its front.
func (r *watchResponse) parse(message []byte) error {
	var others []byte
	var kv mvccpb.KeyValue
	events, start := message[:0], 0
	for len(message) > 0 {
		f, rest, ok := cutField(message)
		encoded := message[:len(message)-len(rest)]
		switch message = rest; {
		case ok && f.tag != bytesTag(responseEvents):
			others = append(others, encoded...)
			continue
		case !ok:
			return errMalformedResponse
		}
		events = append(events, encoded...)
		if !parseEvent(events[len(events)-len(f.bytes):], &kv) {
			return errMalformedResponse
		}
		if n := len(r.revisions); n == 0 || r.revisions[n-1].Number != kv.ModRevision {
			r.revisions, start = append(r.revisions, Revision{Number: kv.ModRevision}), len(events)-len(encoded)
		}
		last := &r.revisions[len(r.revisions)-1]
		if last.Events = slices.Clip(events[start:]); kv.Version == 0 {
			last.Deletions++
		} else {
			last.Put = append(last.Put, kv.Key)
		}
	}
	return proto.Unmarshal(others, &r.WatchResponse)
}

func parseEvent(event []byte, kv *mvccpb.KeyValue) (ok bool) {
	kv.Key, kv.Value, kv.CreateRevision, kv.ModRevision, kv.Version, kv.Lease = nil, nil, 0, 0, 0, 0
	var f field
	for len(event) > 0 {
		if f, event, ok = cutField(event); !ok || f.tag == bytesTag(eventKV) && !parseKV(f.bytes, kv) {
			return false
		}
	}
	return true
}

func parseKV(encoded []byte, kv *mvccpb.KeyValue) (ok bool) {
	var f field
	for len(encoded) > 0 {
		if f, encoded, ok = cutField(encoded); !ok {
			return false
		}
		switch f.tag {
		case bytesTag(kvKey):
			kv.Key = f.bytes
		case bytesTag(kvValue):
			kv.Value = f.bytes
		case varintTag(kvCreateRevision):
			kv.CreateRevision = int64(f.varint)
		case varintTag(kvModRevision):
			kv.ModRevision = int64(f.varint)
		case varintTag(kvVersion):
			kv.Version = int64(f.varint)
		case varintTag(kvLease):
			kv.Lease = int64(f.varint)
		}
	}
	return true
}

func bytesTag(n protowire.Number) uint64  { return protowire.EncodeTag(n, protowire.BytesType) }
func varintTag(n protowire.Number) uint64 { return protowire.EncodeTag(n, protowire.VarintType) }

// field is one field of an encoded message.
type field struct {
	tag, varint uint64
	bytes       []byte
}

func cutField(message []byte) (f field, rest []byte, ok bool) {
	var n int
	if f.tag, n = protowire.ConsumeVarint(message); n < 0 {
		return field{}, nil, false
	}
	message = message[n:]
	switch number, kind := protowire.DecodeTag(f.tag); kind {
	case protowire.VarintType:
		f.varint, n = protowire.ConsumeVarint(message)
	case protowire.BytesType:
		f.bytes, n = protowire.ConsumeBytes(message)
		f.bytes = slices.Clip(f.bytes)
	default:
		n = protowire.ConsumeFieldValue(number, kind, message)
	}
	if n < 0 {
		return field{}, nil, false
	}
	return f, message[n:], true
}
