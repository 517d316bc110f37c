package check

import (
	"maps"
	"slices"

	"github.com/rungkv/rung/internal/load"
)

// Writes checks that every acknowledged write is present, that no write was
// applied twice, and that no failed write was applied at all.
//
// An appended key must end at version 1. A write to a register is overwritten,
// so it is traced by its value through the final state and the watch events.
func Writes(h *load.History) error {
	var found findings
	final := finalByKey(h)
	appliedAt := revisionsByValue(h, &found)
	owners := map[int64]load.Operation{}

	for _, op := range h.Operations {
		if op.Wrote() {
			if other, taken := owners[op.Revision]; taken {
				found.add("two writes share a revision: %s; %s", other, op)
			}
			owners[op.Revision] = op
		}
		revision, applied := appliedAt[written{op.Key, op.Value}]
		switch {
		case applied && op.Wrote() && revision != op.Revision:
			found.add("applied at revision %d: %s", revision, op)
		case applied && !op.Wrote() && op.Outcome != load.Unknown:
			found.add("refused, yet applied at revision %d: %s", revision, op)
		}
		if op.Kind != load.Append {
			continue
		}
		record, present := final[op.Key]
		switch {
		case !present && op.Wrote():
			found.add("lost: %s", op)
		case present && record.Value != op.Value:
			found.add("holds %q: %s", record.Value, op)
		case present && record.Version != 1:
			found.add("applied %d times: %s", record.Version, op)
		}
	}
	checkRegisters(h, final, &found)
	return found.err("writes were lost, changed or repeated")
}

type written struct{ key, value string }

func revisionsByValue(h *load.History, found *findings) map[written]int64 {
	revisions := map[written]int64{}
	note := func(records []load.Record) {
		for _, record := range records {
			if record.Version == 0 {
				continue
			}
			write := written{record.Key, record.Value}
			if first, seen := revisions[write]; !seen {
				revisions[write] = record.Revision
			} else if first != record.Revision {
				found.add("%s = %q was applied at revisions %d and %d", record.Key, record.Value, first, record.Revision)
			}
		}
	}
	for _, watch := range h.Watches {
		note(watch.Events)
	}
	note(h.Final)
	return revisions
}

// checkRegisters checks that no register ends older than its last acknowledged
// write.
func checkRegisters(h *load.History, final map[string]load.Record, found *findings) {
	last := map[string]load.Operation{}
	maybeDeleted := map[string]bool{}
	for _, op := range h.Operations {
		if op.Kind != load.Append && op.Wrote() && op.Revision > last[op.Key].Revision {
			last[op.Key] = op
		}
		if op.Kind == load.Delete && op.Outcome == load.Unknown {
			maybeDeleted[op.Key] = true
		}
	}
	for _, key := range slices.Sorted(maps.Keys(last)) {
		op := last[key]
		record, present := final[key]
		if (present && record.Revision < op.Revision) || (!present && op.Kind != load.Delete && !maybeDeleted[key]) {
			found.add("lost: %s", op)
		}
	}
}
