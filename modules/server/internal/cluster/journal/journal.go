// Package journal remembers, in bounded memory, when this member reached each revision, and
// between which revisions the leases and the users changed. The history of the keys has neither.
//
// Every member keeps one, so that a new leader can continue the backup exactly where its
// predecessor stopped. It begins anew when the member starts or installs a snapshot.
package journal

import (
	"slices"
	"sort"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/core/host"
	"github.com/rungkv/rung/modules/server/internal/state/machine"
)

const (
	// maxBytes bounds a journal with events, and a tenth of it one without.
	maxBytes   = 32 << 20
	entryBytes = 40
	eventBytes = 64
)

// Entry says that the member had reached a step by some time.
type Entry struct {
	machine.Step
	// UnixMicro is on this member's clock.
	UnixMicro int64
	// Event is nil for the end of a batch.
	Event *machine.Event
	// Late says that the cluster may have reached the step long before.
	Late bool
}

// Time returns the entry's time.
func (e Entry) Time() time.Time { return time.UnixMicro(e.UnixMicro).UTC() }

func (e Entry) bytes() int {
	if e.Event == nil {
		return entryBytes
	}
	size := entryBytes + eventBytes
	if d := e.Event.Auth; d != nil {
		for _, user := range d.Users {
			size += proto.Size(user)
		}
		for _, role := range d.Roles {
			size += proto.Size(role)
		}
	}
	return size
}

// Journal implements [machine.Journal]. It is safe for concurrent use.
type Journal struct {
	host   host.Host
	events bool
	limit  int

	mu sync.Mutex
	// entries are in order of index and of revision. No event after the first is missing.
	entries []Entry
	bytes   int
	touch
}

// New returns a journal, which without events keeps only times.
func New(on host.Host, events bool) *Journal {
	j := &Journal{host: on, events: events, limit: maxBytes}
	if !events {
		j.limit /= 10
	}
	return j
}

// Loaded implements [machine.Journal].
func (j *Journal) Loaded(at machine.Step) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.begin(at)
}

func (j *Journal) begin(at machine.Step) {
	j.entries, j.bytes = nil, 0
	j.add(Entry{Step: at, UnixMicro: j.host.Now().UnixMicro(), Late: true})
}

// Committed implements [machine.Journal].
func (j *Journal) Committed(last machine.Step, events []machine.Event) {
	j.mu.Lock()
	defer j.mu.Unlock()
	reached := j.last().Revision
	if !j.events {
		events = nil
	}
	switch {
	case last.Revision < reached: // a move has discarded its copy
		j.begin(last)
	case last.Revision > reached || len(events) > 0:
		now, late := j.host.Now().UnixMicro(), j.late()
		for _, e := range events {
			j.add(Entry{e.Step, now, &e, late})
		}
		j.add(Entry{Step: last, UnixMicro: now, Late: late})
		if j.bytes > j.limit {
			j.shrink()
		}
	}
}

func (j *Journal) last() Entry { return j.entries[len(j.entries)-1] }

func (j *Journal) add(e Entry) { j.entries, j.bytes = append(j.entries, e), j.bytes+e.bytes() }

// shrink keeps, of the older three quarters, only the last time of each second. If that
// frees too little, it drops the oldest entries.
func (j *Journal) shrink() {
	const second = int64(time.Second / time.Microsecond)
	old, kept := len(j.entries)/4*3, j.entries[:1]
	for i, e := range j.entries[1:] {
		if i+1 >= old || e.Event != nil || e.Late != kept[len(kept)-1].Late || e.Late != j.entries[i+2].Late || e.UnixMicro/second != j.entries[i+2].UnixMicro/second {
			kept = append(kept, e)
		} else {
			j.bytes -= entryBytes
		}
	}
	clear(j.entries[len(kept):])
	dropped := 0
	for ; j.bytes > j.limit/4*3 && dropped < len(kept)-1; dropped++ {
		j.bytes -= kept[dropped].bytes()
	}
	j.entries = slices.Delete(kept, 0, dropped)
}

// After returns the entries of the log's entries after a step's, and whether they have every
// event since that step.
func (j *Journal) After(from machine.Step) (entries []Entry, complete bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	first := j.entries[0]
	return slices.Clone(j.entries[j.after(from.Index):]), first.Index <= from.Index && first.Revision <= from.Revision
}

// FirstAfter returns when a key, a lease or a user first changed after an index, if one has.
func (j *Journal) FirstAfter(index consensus.Index) (at time.Time, changed bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if i := j.after(index); i < len(j.entries) {
		return j.entries[i].Time(), true
	}
	return time.Time{}, false
}

func (j *Journal) after(index consensus.Index) int {
	return sort.Search(len(j.entries), func(i int) bool { return j.entries[i].Index > index })
}

// Passed returns when the member went past a revision, if it has. If that was before the journal
// began, it returns reached, or without that the journal's beginning.
func (j *Journal) Passed(revision int64, reached time.Time) (at time.Time, passed bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	i := sort.Search(len(j.entries), func(i int) bool { return j.entries[i].Revision > revision })
	switch {
	case i == len(j.entries):
		return time.Time{}, false
	case i == 0 && !reached.IsZero():
		return reached, true
	}
	return j.entries[i].Time(), true
}
