package watch

import (
	"sync"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/rungkv/rung/modules/server/internal/state/mvcc"
)

// eventsField is the number of WatchResponse.events.
const eventsField protowire.Number = 11

// event is a change together with its encodings, which watchers share.
type event struct {
	mvcc.Event
	plain, withPrevious encoding
	// joined counts the further changes of its revision in its one encoding: see [runs].
	joined int
	// charge and offset are set for a new event, and not for one from history.
	charge charge
	// offset is how many bytes the dispatcher had queued before this event.
	offset int64
}

// cost estimates the memory of a change: its bytes, and as many for its encoding.
func cost(change mvcc.Event) int { return 2 * change.Size() }

type encoding struct {
	once  sync.Once
	field mem.Buffer
	err   error
}

func (e *event) encoding(withPrevious bool) *encoding {
	if withPrevious {
		return &e.withPrevious
	}
	return &e.plain
}

// encode returns the event as a part of WatchResponse.events.
func (e *event) encode(store *mvcc.Store, withPrevious bool) (mem.Buffer, error) {
	enc := e.encoding(withPrevious)
	enc.once.Do(func() {
		field, err := encode(store, e.Event, withPrevious)
		enc.field, enc.err = mem.SliceBuffer(field), err
	})
	return enc.field, enc.err
}

func encode(store *mvcc.Store, change mvcc.Event, withPrevious bool) (field []byte, err error) {
	msg := &mvccpb.Event{Kv: change.KeyValue()}
	if change.Deleted() {
		msg.Type = mvccpb.Event_DELETE
	}
	if withPrevious {
		if msg.PrevKv, err = store.Previous(change); err != nil {
			return nil, err
		}
	}
	size := proto.Size(msg)
	field = make([]byte, 0, protowire.SizeTag(eventsField)+protowire.SizeBytes(size))
	field = protowire.AppendVarint(protowire.AppendTag(field, eventsField, protowire.BytesType), uint64(size))
	return proto.MarshalOptions{UseCachedSize: true}.MarshalAppend(field, msg)
}
