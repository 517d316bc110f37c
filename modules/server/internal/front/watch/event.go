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

// encode returns the event as one element of WatchResponse.events.
func (e *event) encode(store *mvcc.Store, withPrevious bool) (mem.Buffer, error) {
	enc := &e.plain
	if withPrevious {
		enc = &e.withPrevious
	}
	enc.once.Do(func() {
		msg := message(e.Event)
		if withPrevious {
			if msg.PrevKv, enc.err = store.Previous(e.Event); enc.err != nil {
				return
			}
		}
		size := proto.Size(msg)
		field := make([]byte, 0, protowire.SizeTag(eventsField)+protowire.SizeBytes(size))
		field = protowire.AppendVarint(protowire.AppendTag(field, eventsField, protowire.BytesType), uint64(size))
		field, enc.err = proto.MarshalOptions{UseCachedSize: true}.MarshalAppend(field, msg)
		enc.field = mem.SliceBuffer(field)
	})
	return enc.field, enc.err
}

func message(e mvcc.Event) *mvccpb.Event {
	msg := &mvccpb.Event{Kv: e.KeyValue()}
	if e.Deleted() {
		msg.Type = mvccpb.Event_DELETE
	}
	return msg
}
