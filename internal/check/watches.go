package check

import (
	"maps"
	"slices"

	"github.com/rungkv/rung/internal/load"
)

// Watches checks that each watch received every event of its span of
// revisions, once and in order, and nothing that no client wrote.
//
// It relies on each revision of the load changing one key. An event is owed if
// a write was acknowledged at its revision, or another watch or the final state
// shows it.
func Watches(h *load.History) error {
	var found findings
	known := knownEvents(h)
	revisions := slices.Sorted(maps.Keys(known))
	sent := map[written]bool{}
	for _, op := range h.Operations {
		if op.Kind != load.Get {
			sent[written{op.Key, op.Value}] = true
		}
	}
	for _, lease := range h.Leases {
		sent[written{key: lease.Key}] = true
	}

	for _, watch := range h.Watches {
		if watch.Error != "" {
			found.add("watcher %d ended early: %s", watch.Watcher, watch.Error)
		}
		received := map[int64]bool{}
		newest := watch.From - 1
		for _, event := range watch.Events {
			change := written{event.Key, event.Value}
			switch {
			case received[event.Revision]:
				found.add("watcher %d got revision %d twice", watch.Watcher, event.Revision)
			case event.Revision < watch.From:
				found.add("watcher %d got revision %d, before its start at %d", watch.Watcher, event.Revision, watch.From)
			case event.Revision < newest:
				found.add("watcher %d got revision %d after %d", watch.Watcher, event.Revision, newest)
			case !sent[change]:
				found.add("watcher %d got %+v, which no client wrote", watch.Watcher, event)
			case known[event.Revision] != change:
				found.add("watcher %d got %+v, but that revision wrote %+v", watch.Watcher, event, known[event.Revision])
			}
			received[event.Revision], newest = true, max(newest, event.Revision)
		}
		for _, revision := range revisions {
			if watch.From <= revision && revision <= watch.Through && !received[revision] {
				found.add("watcher %d missed revision %d of %s", watch.Watcher, revision, known[revision].key)
			}
		}
	}
	return found.err("watches lost, repeated or reordered events")
}

// knownEvents gathers the change made by each revision. Acknowledgements come
// last, as they outrank the other sources.
func knownEvents(h *load.History) map[int64]written {
	known := map[int64]written{}
	for _, watch := range h.Watches {
		for _, event := range watch.Events {
			known[event.Revision] = written{event.Key, event.Value}
		}
	}
	for _, record := range h.Final {
		known[record.Revision] = written{record.Key, record.Value}
	}
	for _, op := range h.Operations {
		if op.Wrote() {
			known[op.Revision] = written{op.Key, op.Value}
		}
	}
	return known
}
