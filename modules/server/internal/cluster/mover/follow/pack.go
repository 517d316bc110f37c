package follow

import (
	"bytes"
	"context"
	"slices"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/protobuf/proto"

	"github.com/rungkv/rung/modules/server/internal/cluster/source"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/state/move"
	"github.com/rungkv/rung/modules/server/internal/state/mvcc"
)

const (
	// commandBytes is the size of changes at which a command is full.
	commandBytes = 1 << 20
	// minRun is the number of deletions from which a run pays for the look at the copy.
	minRun = 1024
)

// packer makes commands of revisions. A command holds whole revisions, or a part of one.
type packer struct {
	// copy is nil if the cluster version has no runs.
	copy *mvcc.Store
	// propose returns once the copy has applied the command.
	propose func(*recordpb.MoveChanges) error

	changes []*recordpb.MoveChange
	size    int
}

func (p *packer) pack(ctx context.Context, revisions []source.Revision) error {
	for _, r := range revisions {
		if err := p.add(ctx, r); err != nil {
			return err
		}
	}
	return p.flush(false)
}

func (p *packer) flush(more bool) error {
	if len(p.changes) == 0 {
		return nil
	}
	part := &recordpb.MoveChanges{Changes: p.changes, More: more}
	p.changes, p.size = nil, 0
	return p.propose(part)
}

func (p *packer) add(ctx context.Context, r source.Revision) error {
	runs := p.copy != nil && r.Deletions >= minRun
	// The search for runs reads the copy, which must first have applied the revision before
	// this one.
	if runs || p.size+len(r.Events) > commandBytes {
		if err := p.flush(false); err != nil {
			return err
		}
	}
	if runs = runs && p.copy.Revision() == r.Number-1; runs {
		slices.SortFunc(r.Put, bytes.Compare)
	}
	alone := len(p.changes) == 0
	var kv mvccpb.KeyValue
	var sub, nextLook uint32
	for events := r.Events; len(events) > 0; {
		if alone && p.size >= commandBytes {
			if err := p.flush(true); err != nil {
				return err
			}
		}
		rest := events.Cut(&kv)
		change := move.Change(r.Number, sub, &kv)
		if runs && kv.Version == 0 && sub >= nextLook {
			run, after, err := p.leadingRun(ctx, kv.Key, events, r.Put)
			if err != nil {
				return err
			}
			if nextLook = sub + minRun; run != nil {
				change.Run, rest = run, after
			}
		}
		p.changes, p.size = append(p.changes, change), p.size+proto.Size(change)
		events, sub = rest, move.SubAfter(change)
	}
	return nil
}

// leadingRun returns the run that the events begin with, if they do, and the events after
// it. It compares every key with the copy's, so that the other members need not. What
// the copy lacks is left to a single change, at which apply diverges.
func (p *packer) leadingRun(ctx context.Context, first []byte, events source.Events, put [][]byte) (*recordpb.MoveRun, source.Events, error) {
	span := mvcc.Span{Start: first}
	if i, _ := slices.BinarySearchFunc(put, first, bytes.Compare); i < len(put) {
		span.End = put[i]
	}
	lease, err := p.copy.LeaseOf(first)
	if err != nil {
		return nil, nil, err
	}
	var kv mvccpb.KeyValue
	for _, lease := range slices.Compact([]int64{0, lease}) {
		run, rest := &recordpb.MoveRun{Lease: lease}, events
		err := p.copy.RunKeys(ctx, span, lease, func(key []byte) bool {
			after := rest.Cut(&kv)
			if kv.Version != 0 || !bytes.Equal(kv.Key, key) {
				return false
			}
			run.Last, run.Count, rest = kv.Key, run.Count+1, after
			return true
		})
		if err != nil || run.Count >= minRun {
			return run, rest, err
		}
	}
	return nil, nil, nil
}
