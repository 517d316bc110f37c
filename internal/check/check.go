// Package check checks what a cluster did. Each checker returns nil, or an
// error that shows the first few violations.
//
// [History] holds through any fault. [NoFailures] is the further promise of a
// planned change. [Agreement] compares the members themselves.
package check

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/rungkv/rung/internal/load"
)

// History runs [Writes], [Watches], [Leases] and [Linearizable].
func History(h *load.History) error {
	return errors.Join(Writes(h), Watches(h), Leases(h), Linearizable(h))
}

// NoFailures checks that every request was acknowledged, unless its client knew only one endpoint.
func NoFailures(h *load.History) error {
	var found findings
	for _, op := range h.Operations {
		if op.Outcome != load.Acknowledged && !op.Pinned {
			found.add("%s", op)
		}
	}
	return found.err("requests failed")
}

// NoFailuresOutside is [NoFailures] for the requests that were open during none of the spans.
func NoFailuresOutside(h *load.History, excused []load.Span) error {
	return NoFailures(h.Only(func(op load.Operation) bool {
		return !slices.ContainsFunc(excused, func(s load.Span) bool { return s.Overlaps(op) })
	}))
}

// Leases checks that each lease that was kept alive still exists, with its key, and that each
// short one lasted until its time was up or it was revoked, and no longer than its revocation.
func Leases(h *load.History) error {
	var found findings
	final := finalByKey(h)
	for _, lease := range h.Leases {
		if !lease.Alive {
			found.add("lease %x expired, after %d renewals", lease.ID, lease.Renewals)
		} else if _, ok := final[lease.Key]; !ok {
			found.add("lease %x has lost its key %s", lease.ID, lease.Key)
		}
	}
	for _, lease := range h.ShortLeases {
		if lease.Missed != 0 && lease.Missed < lease.Promised {
			found.add("lease %x expired by %v, and was promised until %v", lease.ID, lease.Missed, lease.Promised)
		}
		if lease.Outlived {
			found.add("the key of lease %x outlived its revocation", lease.ID)
		}
	}
	return found.err("leases did not last as promised")
}

func finalByKey(h *load.History) map[string]load.Record {
	final := make(map[string]load.Record, len(h.Final))
	for _, record := range h.Final {
		final[record.Key] = record
	}
	return final
}

// findings counts violations and keeps the first few.
type findings struct {
	count int
	shown []string
}

func (f *findings) add(format string, args ...any) {
	const limit = 8
	if f.count++; f.count <= limit {
		f.shown = append(f.shown, fmt.Sprintf(format, args...))
	}
}

func (f *findings) err(title string) error {
	if f.count == 0 {
		return nil
	}
	return fmt.Errorf("%s (%d found):\n\t%s", title, f.count, strings.Join(f.shown, "\n\t"))
}
