// Package undo puts keys back as they were, through ordinary transactions.
//
// It goes through the keys in order, a page at a time. Each step reads the past and then the
// present, and writes the differences, each under a compare with what it has read. A step can
// therefore be repeated at any point, and so can a whole undo: it finds less to do.
package undo

import (
	"bytes"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/rungkv/rung/modules/server/admin"
)

// Plan is all that an undo needs in order to resume.
type Plan struct {
	admin.Selection
	// Revision is the one to go back to. Reached is its time, if a time was asked for.
	Revision int64     `json:"revision"`
	Reached  time.Time `json:"reached,omitzero"`
	// Since is the cluster's revision when the undo first began. A key that has changed after it is left.
	Since int64 `json:"since"`
}

// Run is one pass over a plan's keys.
type Run struct {
	Plan
	Cluster *Cluster
	DryRun  bool
	// DetachEndedLeases puts a key whose lease has ended back without a lease.
	DetachEndedLeases bool
	// Report is told of each key that is not as it was, once that is settled.
	Report func(key []byte, outcome Outcome) error
	// Progress is told after each page, and while a member prepares one.
	Progress func(Counts, *admin.Preparation)

	counts Counts
	writer writer
	// tried has the keys whose writes may have been applied by a step that failed.
	tried map[string]Outcome
}

// Do returns what it has done, also with an error.
func (r *Run) Do(ctx context.Context) (Counts, error) {
	r.writer, r.tried = newWriter(), map[string]Outcome{}
	for _, part := range r.parts() {
		for more := true; more; {
			var next []byte
			err := r.Cluster.try(ctx, func(m Member) (err error) {
				next, err = r.step(ctx, m, part)
				return err
			})
			if err != nil {
				return r.counts, err
			}
			part.from, more = next, next != nil
			r.Progress(r.counts, nil)
		}
	}
	return r.counts, nil
}

// span has no upper bound if until is nil.
type span struct{ from, until []byte }

// parts puts a namespace's own key first, since Kubernetes expects no object without its namespace.
func (p Plan) parts() []span {
	if p.Namespace == "" {
		return []span{{}}
	}
	own := p.NamespaceKey()
	after := append(slices.Clip(own), 0)
	return []span{{own, after}, {nil, own}, {after, nil}}
}

// step settles the first keys of a span, and returns where the rest begins, or nil.
func (r *Run) step(ctx context.Context, m Member, within span) (next []byte, err error) {
	// The past comes first, so that a key which is deleted between the two reads is known to have existed.
	past, err := r.readPast(ctx, m, within)
	if err != nil {
		return nil, err
	}
	if past.Next != nil {
		next, within.until = past.Next, past.Next
	}
	present, err := r.Cluster.read(ctx, m, admin.KeysRequest{Selection: r.Selection, From: within.from, Until: within.until})
	if err != nil {
		return nil, err
	}
	if present.Next != nil {
		next, within.until = present.Next, present.Next
	}
	inStep := func(key []byte) bool { return within.until == nil || bytes.Compare(key, within.until) < 0 }
	past.Keys = slices.DeleteFunc(past.Keys, func(k admin.Key) bool { return !inStep(k.Key) })
	r.counts.Found = r.counts.Found || len(past.Keys)+len(present.Keys) > 0

	changes := compare(past.Keys, present.Keys, r.Since, r.DetachEndedLeases)
	if !r.DryRun {
		if err := r.writer.write(ctx, m.KV, r.Cluster.Timeout, changes); err != nil {
			for _, c := range changes {
				if c.outcome.writes() {
					r.tried[string(c.key)] = c.outcome
				}
			}
			return nil, err
		}
	}

	// A key that was tried, and differs no longer, has been written.
	outcomes := map[string]Outcome{}
	for key, outcome := range r.tried {
		if inStep([]byte(key)) {
			outcomes[key] = outcome
			delete(r.tried, key)
		}
	}
	for _, c := range changes {
		outcomes[string(c.key)] = c.outcome
	}
	for _, key := range slices.Sorted(maps.Keys(outcomes)) {
		r.counts.add(outcomes[key])
		if err := r.Report([]byte(key), outcomes[key]); err != nil {
			return nil, err
		}
	}
	return next, nil
}

// preparationPoll is the pause between two questions to a member that reads the backup.
const preparationPoll = 100 * time.Millisecond

func (r *Run) readPast(ctx context.Context, m Member, within span) (*admin.KeysPage, error) {
	request := admin.KeysRequest{Selection: r.Selection, Revision: r.Revision, Since: r.Since, From: within.from, Until: within.until}
	for {
		page, err := r.Cluster.read(ctx, m, request)
		if err != nil || page.Preparing == nil {
			return page, err
		}
		r.Cluster.stillWorks()
		r.Progress(r.counts, page.Preparing)
		if err := sleep(ctx, preparationPoll); err != nil {
			return nil, err
		}
	}
}
