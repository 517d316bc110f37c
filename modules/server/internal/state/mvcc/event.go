package mvcc

import "go.etcd.io/etcd/api/v3/mvccpb"

// Event is one put or deletion. It is immutable and cheap to copy.
type Event struct {
	now *item
	// before is the change that this one replaced, if the key existed. Only
	// its link is sure to be known.
	before *item
}

// Key returns the key that changed.
func (e Event) Key() []byte { return e.now.key }

// Revision returns the revision of the change.
func (e Event) Revision() int64 { return e.now.at.revision }

// Deleted reports whether the change is a deletion.
func (e Event) Deleted() bool { return !e.now.live() }

// KeyValue returns the key as the change left it. A deletion has only Key and
// ModRevision.
func (e Event) KeyValue() *mvccpb.KeyValue { return e.now.keyValue() }

// State is [Event.KeyValue] without an allocation.
func (e Event) State() KeyState { return e.now.state() }

// KeyState has the fields of an mvccpb.KeyValue. The zero value stands for none.
type KeyState struct {
	Key, Value                                  []byte
	CreateRevision, ModRevision, Version, Lease int64
}

func (it *item) state() KeyState {
	return KeyState{Key: it.key, Value: it.value, CreateRevision: it.created, ModRevision: it.at.revision, Version: it.version, Lease: it.lease}
}

// Size estimates the bytes of the event with its previous value.
func (e Event) Size() int {
	const overhead = 256
	size := len(e.now.key) + e.now.size + overhead
	if e.before != nil {
		size += len(e.now.key) + e.before.size
	}
	return size
}

// Update tells the observer that readers see a new revision.
type Update struct {
	Revision int64
	// Events holds, in order, every change since the previous update.
	Events []Event
	// Reloaded says that the state was replaced instead, or that the changes were
	// too many to hold. They are then known only to [Store.Events].
	Reloaded bool
}

// Observe sets the one function that hears of updates. It is called on the
// writer's goroutine, and must not block.
func (s *Store) Observe(observer func(Update)) { s.observer.Store(&observer) }

func (s *Store) notify(u Update) {
	if observer := s.observer.Load(); observer != nil {
		(*observer)(u)
	}
}

// Previous returns e's key as it was in the revision before e. It returns none
// if the key did not exist, and may do so once that revision is compacted.
func (s *Store) Previous(e Event) (KeyState, error) {
	if e.before == nil || e.now.created == e.Revision() {
		return KeyState{}, nil
	}
	earlier := e.before.at.revision < e.Revision()
	if earlier && e.before.live() && e.before.hasValue() {
		return e.before.state(), nil
	}
	v, err := s.acquire()
	if err != nil {
		return KeyState{}, err
	}
	defer v.release()
	if e.Revision() <= v.CompactRevision {
		return KeyState{}, nil
	}
	it, err := v.itemBefore(e)
	if err != nil || !it.live() {
		return KeyState{}, err
	}
	return it.state(), nil
}

func (r *reader) itemBefore(e Event) (item, error) {
	if e.before.at.revision < e.Revision() {
		return readItem(r.src, e.before.at)
	}
	return r.get(e.Key(), e.Revision()-1, true) // one revision changed the key twice
}
